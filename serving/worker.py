"""One worker process: it admits a request, decodes its images, and runs them in batches."""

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
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from newkind.core.answers import Answer, decide
from newkind.core.cpus import cpu_count
from newkind.core.images import ImageError, ImageTooLarge, Preprocessing, crop, decode
from newkind.serving.batcher import Batcher, ModelOutputs
from newkind.serving.loop.background import Answered, Background
from newkind.serving.loop.capture import Capture
from newkind.serving.loop.shadow import Shadow
from newkind.serving.messages import Assigned, Box, Boxes, Predictions, Unusable
from newkind.serving.metrics import ServiceMetrics
from newkind.serving.model import LoadedModel, choose_device, load_model
from newkind.serving.refusal import RequestError
from newkind.serving.runtime import Device, gpu_count
from newkind.serving.settings import Settings
from newkind.serving.uploads import Upload
from newkind.serving.watcher import Watcher

logger = logging.getLogger(__name__)

File = Upload | Path
Result = ModelOutputs | ImageError

GPU_BATCH = 32
CPU_BATCH_A_CORE = 4  # a larger batch is no faster there, and holds back its first answers
MAX_DECODERS = 16
LARGE_PIXELS = 16_000_000  # larger images take turns, which bounds the decoders' memory
HELD_BODIES = 8  # a worker holds at most this many times `max_bytes` of requests


def worker_count(settings: Settings) -> int:
    """By default one for each GPU, or one for the CPU."""
    if settings.workers:
        return settings.workers
    if settings.device == "cpu" or settings.precision == "int8":
        return 1
    return max(1, gpu_count())


class Worker:
    """Loads and warms up the model, or raises UserError. Use it from one event loop."""

    def __init__(self, settings: Settings, index: int = 0) -> None:
        self.settings = settings
        self.metrics = ServiceMetrics(settings.max_queue)
        self._threads = max(1, cpu_count() // worker_count(settings))
        tries_gpu = choose_device(settings.device, settings.precision) == "cuda"
        self._gpu = index % gpu_count() if tries_gpu else 0
        self.held_bytes = 0
        self._queued = 0
        Image.init()  # or the first request would import the decoders
        self._observers = list(self._start_observers())
        self._watcher = Watcher(settings.model, self._load, self.metrics)

        device = self.model.session.device  # `auto` may have fallen back to the CPU
        # A second batch keeps a CPU's cores busy while the first waits for its last image.
        at_once = 1 if device == "cuda" or self._threads == 1 else 2
        max_batch = self._max_batch(device)
        self._batcher = Batcher(max_batch, self.metrics, self._retire_if_broken, at_once)
        self._decoders = ThreadPoolExecutor(min(1 + self._threads, MAX_DECODERS), "newkind-decoder")
        self._large_decoder = ThreadPoolExecutor(1, "newkind-large-decoder")

    @property
    def model(self) -> LoadedModel:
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
            raise RequestError(
                429, f"the queue of {self.settings.max_queue} images is full; try again"
            )
        # With a slow model, a full queue would have every image run out of time at its head.
        if self._queued * self._batcher.seconds_an_image > self.settings.timeout / 2:
            raise RequestError(429, "the queue is too long for an answer in time; try again")

    @contextmanager
    def holding_bytes(self) -> Iterator[Callable[[int], None]]:
        """Count a body as it arrives, so that a stalled upload holds only what it has sent."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self.held_bytes + size > HELD_BODIES * self.settings.max_bytes:
                raise RequestError(429, "too many large requests are in progress; try again")
            self.held_bytes += size
            held += size

        try:
            yield hold
        finally:
            self.held_bytes -= held

    async def predict(
        self, images: Sequence[File], alternatives: int, embedding: bool, boxes: Boxes | None
    ) -> Predictions:
        """One model's answers, or a RequestError. Cancelling withdraws the images."""
        model = self.model
        if boxes is None:
            boxes = [None] * len(images)
        if len(boxes) != len(images):
            raise RequestError(422, f"`boxes` has {len(boxes)} entries for {len(images)} images")
        items = [
            (number, box)
            for number, its_boxes in enumerate(boxes)
            for box in ([None] if its_boxes is None else its_boxes)
        ]
        limit = self.settings.max_images
        if max(len(items), len(images)) > limit:
            raise RequestError(413, f"the request is over the limit of {limit} images or boxes")
        results = await self._run(model, images, boxes, len(items))
        names = [images[number].name for number, _ in items]
        self._require_a_usable_one(results, names)

        answers = iter(_answers(model, results, alternatives))
        entries: list[Assigned | Unusable] = []
        by_image: dict[int, list[Assigned]] = defaultdict(list)
        for (number, box), name, result in zip(items, names, results, strict=True):
            if isinstance(result, ImageError):
                entries.append(Unusable(name=name, box=box, error=str(result)))
                continue
            answer = next(answers)
            self.metrics.answered(model, answer)
            vector = result.embedding.astype(float).round(7).tolist() if embedding else None
            entry = Assigned(name=name, box=box, embedding=vector, **asdict(answer))
            entries.append(entry)
            by_image[number].append(entry)
        for number, its_answers in by_image.items():
            self._show_observers(images[number], model, its_answers)
        return Predictions(model=model.id, predictions=entries)

    def _show_observers(self, image: File, model: LoadedModel, answers: list[Assigned]) -> None:
        for observer in self._observers:
            if observer.wants(answers):
                observer.submit(Answered(image.read_bytes(), model, answers))

    def _require_a_usable_one(self, results: list[Result], names: list[str]) -> None:
        errors = [result for result in results if isinstance(result, ImageError)]
        self.metrics.image_errors.inc(len(errors))
        if errors and len(errors) == len(results):
            status = 413 if all(isinstance(error, ImageTooLarge) for error in errors) else 422
            reason = str(errors[0])
            if len(errors) > 1:
                reason = f"none of the {len(errors)} images is usable; {names[0]}: {reason}"
            raise RequestError(status, reason)

    async def _run(
        self, model: LoadedModel, images: Sequence[File], boxes: Boxes, items: int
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

    async def _run_one(
        self, model: LoadedModel, image: File, boxes: list[Box] | None
    ) -> list[Result]:
        start = time.perf_counter()
        limit = self.settings.max_pixels
        in_thread = asyncio.get_running_loop().run_in_executor
        prepare = partial(_prepare, model.card.preprocessing, image, boxes)
        inputs, seconds = await in_thread(self._decoders, prepare, min(limit, LARGE_PIXELS))
        if isinstance(inputs[0], ImageTooLarge) and limit > LARGE_PIXELS:
            inputs, seconds = await in_thread(self._large_decoder, prepare, limit)
        self.metrics.stage_seconds.labels("decode").observe(seconds)
        waited = time.perf_counter() - start - seconds
        return await asyncio.gather(*(self._outputs(model, pixels, waited) for pixels in inputs))

    async def _outputs(
        self, model: LoadedModel, pixels: np.ndarray | ImageError, waited: float
    ) -> Result:
        if isinstance(pixels, ImageError):
            return pixels
        outputs = await asyncio.wrap_future(self._batcher.submit(model, pixels, waited))
        if not np.isfinite(outputs.scores).all():
            return ImageError(f"the model overflowed on this image at {model.precision}")
        return outputs

    def _start_observers(self) -> Iterator[Background]:
        settings = self.settings
        metrics = self.metrics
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

    def _load(self, path: Path, previous: LoadedModel | None) -> LoadedModel:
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
            model.session.run(np.zeros((self._max_batch("cuda"), size, size, 3), np.uint8))
        return model

    def _max_batch(self, device: Device) -> int:
        default = GPU_BATCH if device == "cuda" else CPU_BATCH_A_CORE * self._threads
        return self.settings.max_batch or default

    def _retire_if_broken(self, model: LoadedModel) -> None:
        """A CUDA error lasts as long as its process. Drain, and let a new worker take over."""
        try:
            model.check()
        except Exception:
            logger.exception("The model no longer passes its check; this worker is stopping.")
            signal.raise_signal(signal.SIGTERM)


def _answers(model: LoadedModel, results: list[Result], alternatives: int) -> list[Answer]:
    """An answer for each result that is no error."""
    usable = [result for result in results if isinstance(result, ModelOutputs)]
    if not usable:
        return []
    embeddings = np.stack([outputs.embedding for outputs in usable])
    scores = np.stack([outputs.scores for outputs in usable])
    return decide(model.card, embeddings, scores, alternatives=alternatives)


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
        items = 1 if boxes is None else len(boxes)
        inputs = [type(error)(*error.args)] * items
    return inputs, time.perf_counter() - start
