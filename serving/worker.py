"""One process's way from bytes to outputs: admission, decoders, the batcher and the model."""

import asyncio
import logging
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np
from PIL import Image

from newkind.core.answers import decide
from newkind.core.cpus import cpu_count
from newkind.core.images import ImageError, ImageTooLarge, Preprocessing, crop, decode
from newkind.serving.batcher import Batcher, Outputs
from newkind.serving.loop.background import Answered, Background
from newkind.serving.loop.capture import Capture
from newkind.serving.loop.shadow import Shadow
from newkind.serving.messages import Assigned, Box, Boxes, Predictions, Unusable
from newkind.serving.metrics import Metrics
from newkind.serving.model import Model, choose_device, load_model
from newkind.serving.refusal import Refusal
from newkind.serving.runtime import gpu_count
from newkind.serving.settings import Settings
from newkind.serving.uploads import Upload
from newkind.serving.watcher import Watcher

logger = logging.getLogger(__name__)

File = Upload | Path
Result = Outputs | ImageError

GPU_BATCH = 32
CPU_BATCH_A_CORE = 4  # a larger batch is no faster there, and holds back its first answers
MAX_DECODERS = 16
LARGE_PIXELS = 16_000_000  # larger images take turns, which bounds the decoders' memory
HELD_BODIES = 8  # a worker holds at most this many times `max_bytes` of requests


def worker_count(settings: Settings) -> int:
    on_gpus = settings.device != "cpu" and settings.precision != "int8"
    return settings.workers or (on_gpus and gpu_count()) or 1


class Worker:
    """Loads and warms up the model, or raises UserError. Use it from one event loop."""

    def __init__(self, settings: Settings, index: int = 0) -> None:
        self.settings = settings
        self.metrics = Metrics(settings.max_queue)
        self._threads = max(1, cpu_count() // worker_count(settings))
        on_gpu = choose_device(settings.device, settings.precision) == "cuda"
        self._gpu = index % gpu_count() if on_gpu else 0
        self._max_batch = settings.max_batch or (
            GPU_BATCH if on_gpu else CPU_BATCH_A_CORE * self._threads
        )
        self.held_bytes = self._queued = 0
        Image.init()  # or the first request would import the decoders
        self._observers = list(self._start_observers())
        self._watcher = Watcher(settings.model, self._load, self.metrics)
        # A second batch keeps a CPU's cores busy while the first waits for its last image.
        at_once = 1 if on_gpu or self._threads == 1 else 2
        self._batcher = Batcher(self._max_batch, self.metrics, self._retire_if_broken, at_once)
        self._decoders = ThreadPoolExecutor(min(1 + self._threads, MAX_DECODERS), "newkind-decoder")
        self._large_decoder = ThreadPoolExecutor(1, "newkind-large-decoder")

    @property
    def model(self) -> Model:
        return self._watcher.current

    def close(self) -> None:
        self._watcher.close()
        self._batcher.close()
        for observer in self._observers:
            observer.close()
        self._decoders.shutdown(cancel_futures=True)
        self._large_decoder.shutdown(cancel_futures=True)

    def require_room(self, images: int) -> None:
        if self._queued + images > self.settings.max_queue:
            raise Refusal(429, f"the queue of {self.settings.max_queue} images is full; try again")
        # With a slow model, a full queue would have every image run out of time at its head.
        if self._queued * self._batcher.seconds_an_image > self.settings.timeout / 2:
            raise Refusal(429, "the queue is too long for an answer in time; try again")

    @contextmanager
    def holding_bytes(self) -> Iterator[Callable[[int], None]]:
        """Count a body as it arrives, so that a stalled upload holds only what it has sent."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self.held_bytes + size > HELD_BODIES * self.settings.max_bytes:
                raise Refusal(429, "too many large requests are in progress; try again")
            self.held_bytes += size
            held += size

        try:
            yield hold
        finally:
            self.held_bytes -= held

    async def predict(
        self, images: Sequence[File], alternatives: int, embedding: bool, boxes: Boxes | None
    ) -> Predictions:
        """One model's answers, or a Refusal. Cancelling withdraws the images."""
        model, boxes = self.model, [None] * len(images) if boxes is None else boxes
        if len(boxes) != len(images):
            raise Refusal(422, f"`boxes` has {len(boxes)} entries for {len(images)} images")
        items = [
            (number, box)
            for number, its_boxes in enumerate(boxes)
            for box in ([None] if its_boxes is None else its_boxes)
        ]
        if max(len(items), len(images)) > (limit := self.settings.max_images):
            raise Refusal(413, f"the request is over the limit of {limit} images or boxes")
        results = await self._run(model, images, boxes, len(items))
        self._require_a_usable_one(results, images[items[0][0]].name if items else "")

        usable = [result for result in results if not isinstance(result, ImageError)]
        outputs = [np.stack(output) for output in zip(*usable, strict=True)]
        answers = iter(decide(model.card, *outputs, alternatives=alternatives) if usable else ())
        entries: list[Assigned | Unusable] = []
        assigned: dict[int, list[Assigned]] = defaultdict(list)
        for (number, box), result in zip(items, results, strict=True):
            name = images[number].name
            if isinstance(result, ImageError):
                entries.append(Unusable(name=name, box=box, error=str(result)))
                continue
            self.metrics.answered(model, answer := next(answers))
            vector = result[0].astype(float).round(7).tolist() if embedding else None
            entry = Assigned(name=name, box=box, embedding=vector, **asdict(answer))
            entries.append(entry)
            assigned[number].append(entry)
        for observer, (number, its_answers) in product(self._observers, assigned.items()):
            if observer.wants(its_answers):
                observer.submit(Answered(images[number].read_bytes(), model, its_answers))
        return Predictions(model=model.id, predictions=entries)

    def _require_a_usable_one(self, results: list[Result], first_name: str) -> None:
        errors = [result for result in results if isinstance(result, ImageError)]
        self.metrics.image_errors.inc(len(errors))
        if errors and len(errors) == len(results):
            status = 413 if all(isinstance(error, ImageTooLarge) for error in errors) else 422
            several = f"none of the {len(errors)} images is usable; {first_name}: "
            raise Refusal(status, f"{several if len(errors) > 1 else ''}{errors[0]}")

    async def _run(
        self, model: Model, images: Sequence[File], boxes: Boxes, items: int
    ) -> list[Result]:
        self.require_room(items)
        self._count_queued(items)
        tasks = [
            asyncio.create_task(self._run_one(model, image, its_boxes))
            for image, its_boxes in zip(images, boxes, strict=True)
            if its_boxes != []
        ]
        try:
            return list(chain(*await asyncio.gather(*tasks)))
        finally:
            self._count_queued(-items)
            for task in tasks:
                task.cancel()

    def _count_queued(self, change: int) -> None:
        self._queued += change
        self.metrics.queue_depth.set(self._queued)

    async def _run_one(self, model: Model, image: File, boxes: list[Box] | None) -> list[Result]:
        start, limit = time.perf_counter(), self.settings.max_pixels
        in_thread = asyncio.get_running_loop().run_in_executor
        prepare = partial(_prepare, model.card.preprocessing, image, boxes)
        inputs, seconds = await in_thread(self._decoders, prepare, min(limit, LARGE_PIXELS))
        if isinstance(inputs[0], ImageTooLarge) and limit > LARGE_PIXELS:
            inputs, seconds = await in_thread(self._large_decoder, prepare, limit)
        self.metrics.stage_seconds.labels("decode").observe(seconds)
        waited = time.perf_counter() - start - seconds
        return await asyncio.gather(*(self._outputs(model, pixels, waited) for pixels in inputs))

    async def _outputs(
        self, model: Model, pixels: np.ndarray | ImageError, waited: float
    ) -> Result:
        if isinstance(pixels, ImageError):
            return pixels
        embedding, scores = await asyncio.wrap_future(self._batcher.submit(model, pixels, waited))
        if not np.isfinite(scores).all():
            return ImageError(f"the model overflowed on this image at {model.precision}")
        return embedding, scores

    def _start_observers(self) -> Iterator[Background]:
        settings, metrics = self.settings, self.metrics
        if settings.capture:
            yield Capture(settings.capture, settings.capture_bytes, settings.capture_share, metrics)
        if settings.shadow:
            load = partial(
                load_model,
                device=settings.device,
                precision=settings.precision,
                gpu=self._gpu,
                threads=1,
            )
            yield Shadow(settings.shadow, settings.shadow_share, load, metrics)

    def _load(self, path: Path, previous: Model | None) -> Model:
        model = load_model(
            path,
            device=previous.session.device if previous else self.settings.device,
            precision=self.settings.precision,
            gpu=self._gpu,
            threads=self._threads,
            previous=previous,
        )
        if model.session.device == "cuda":  # claim the memory now rather than under load
            size = model.card.preprocessing.size
            model.session.run(np.zeros((self._max_batch, size, size, 3), np.uint8))
        return model

    def _retire_if_broken(self, model: Model) -> None:
        """A CUDA error lasts as long as its process. Drain, and let a new worker take over."""
        try:
            model.check()
        except Exception:
            logger.exception("The model no longer passes its check; this worker is stopping.")
            signal.raise_signal(signal.SIGTERM)


def _prepare(
    preprocessing: Preprocessing, image: File, boxes: list[Box] | None, max_pixels: int
) -> tuple[list[np.ndarray | ImageError], float]:
    """For the image or each box, the model's input or the reason for none; and the seconds."""
    start = time.perf_counter()
    inputs: list[np.ndarray | ImageError] = []
    try:
        if boxes is None:
            inputs.append(preprocessing.prepare(image.read_bytes(), max_pixels=max_pixels))
        else:
            frame = decode(image.read_bytes(), max_pixels=max_pixels, levels=preprocessing.levels)
            for box in boxes:
                try:
                    inputs.append(preprocessing.prepare_decoded(crop(frame, box)))
                except ImageError as error:
                    inputs.append(ImageError(*error.args))
    except ImageError as error:  # kept without its traceback, which holds the pixels
        inputs = [type(error)(*error.args)] * len(boxes or [None])
    return inputs, time.perf_counter() - start
