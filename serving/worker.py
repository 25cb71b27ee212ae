"""One process's way from bytes to outputs: admission, decoders, the batcher and the model."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from newkind.core.answers import decide
from newkind.core.cpus import cpu_count
from newkind.core.images import ImageError, ImageTooLarge
from newkind.serving.batcher import Batcher, Outputs
from newkind.serving.messages import Assigned, Predictions, Unusable
from newkind.serving.metrics import Metrics
from newkind.serving.model import Model, choose_device, load_model
from newkind.serving.refusal import Refusal
from newkind.serving.runtime import gpu_count
from newkind.serving.settings import Settings
from newkind.serving.uploads import Upload
from newkind.serving.watcher import Watcher

logger = logging.getLogger(__name__)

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
        self._watcher = Watcher(settings.model, self._load, self.metrics)
        self._batcher = Batcher(self._max_batch, self.metrics, self._retire_if_broken)
        self._decoders = ThreadPoolExecutor(min(1 + self._threads, MAX_DECODERS), "newkind-decoder")
        self._large_decoder = ThreadPoolExecutor(1, "newkind-large-decoder")

    @property
    def model(self) -> Model:
        return self._watcher.current

    def close(self) -> None:
        self._watcher.close()
        self._batcher.close()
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
        self, images: Sequence[Upload | Path], alternatives: int, embedding: bool
    ) -> Predictions:
        """One model's answers, or a Refusal. Cancelling withdraws the images."""
        model = self.model
        results = await self._run(model, images)
        errors = [result for result in results if isinstance(result, ImageError)]
        self.metrics.image_errors.inc(len(errors))
        if len(errors) == len(results):
            status = 413 if all(isinstance(error, ImageTooLarge) for error in errors) else 422
            several = f"none of the {len(errors)} images is usable; {images[0].name}: "
            raise Refusal(status, f"{several if len(errors) > 1 else ''}{errors[0]}")

        usable = [result for result in results if not isinstance(result, ImageError)]
        embeddings, scores = map(np.stack, zip(*usable, strict=True))
        answers = iter(decide(model.card, embeddings, scores, alternatives=alternatives))
        entries: list[Assigned | Unusable] = []
        for image, result in zip(images, results, strict=True):
            if isinstance(result, ImageError):
                entries.append(Unusable(name=image.name, error=str(result)))
                continue
            self.metrics.answered(model, answer := next(answers))
            vector = result[0].astype(float).round(7).tolist() if embedding else None
            entries.append(Assigned(name=image.name, embedding=vector, **asdict(answer)))
        return Predictions(model=model.id, predictions=entries)

    async def _run(
        self, model: Model, images: Sequence[Upload | Path]
    ) -> list[Outputs | ImageError]:
        self.require_room(len(images))
        self._count_queued(len(images))
        tasks = [asyncio.create_task(self._run_one(model, image)) for image in images]
        try:
            return await asyncio.gather(*tasks)
        finally:
            self._count_queued(-len(images))
            for task in tasks:
                task.cancel()

    def _count_queued(self, change: int) -> None:
        self._queued += change
        self.metrics.queue_depth.set(self._queued)

    async def _run_one(self, model: Model, upload: Upload | Path) -> Outputs | ImageError:
        start, limit = time.perf_counter(), self.settings.max_pixels
        in_thread = asyncio.get_running_loop().run_in_executor
        pixels, seconds = await in_thread(
            self._decoders, _prepare, model, upload, min(limit, LARGE_PIXELS)
        )
        if isinstance(pixels, ImageTooLarge) and limit > LARGE_PIXELS:
            pixels, seconds = await in_thread(self._large_decoder, _prepare, model, upload, limit)
        self.metrics.stage_seconds.labels("decode").observe(seconds)
        if isinstance(pixels, ImageError):
            return pixels
        waited = time.perf_counter() - start - seconds
        embedding, scores = await asyncio.wrap_future(self._batcher.submit(model, pixels, waited))
        if not np.isfinite(scores).all():
            return ImageError(f"the model overflowed on this image at {model.precision}")
        return embedding, scores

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
    model: Model, upload: Upload | Path, max_pixels: int
) -> tuple[np.ndarray | ImageError, float]:
    """The model's input or the reason for none, and the seconds that took."""
    start = time.perf_counter()
    result: np.ndarray | ImageError
    try:
        result = model.card.preprocessing.prepare(upload.read_bytes(), max_pixels=max_pixels)
    except ImageError as error:
        result = type(error)(*error.args)  # without the traceback, which holds the pixels
    return result, time.perf_counter() - start
