"""Adaptive batching: whatever arrived while the model was busy runs as the next batch.

No image waits for a batch to fill, so a lone one is not delayed. The worker bounds the queue.
BentoML's batcher is reached only through an HTTP call, which would encode each decoded image again.
"""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from newkind.serving.metrics import ServiceMetrics
from newkind.serving.model import LoadedModel

_SMOOTHING = 0.2


class ModelOutputs(NamedTuple):
    """What the model gives for one image."""

    embedding: np.ndarray  # [D]
    scores: np.ndarray  # [K]


@dataclass
class _Job:
    model: LoadedModel
    pixels: np.ndarray
    waiting_since: float
    outputs: Future[ModelOutputs] = field(default_factory=Future)


class Batcher:
    def __init__(
        self,
        max_batch: int,
        metrics: ServiceMetrics,
        on_failure: Callable[[LoadedModel], None],
        at_once: int,
    ) -> None:
        """`at_once` batches may be under way."""
        self._max_batch = max_batch
        self._metrics = metrics
        self._on_failure = on_failure
        self.seconds_an_image = 0.0  # a moving average
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name="newkind-batcher", daemon=True)
            for _ in range(at_once)
        ]
        for thread in self._threads:
            thread.start()

    def submit(
        self, model: LoadedModel, pixels: np.ndarray, waited: float = 0
    ) -> Future[ModelOutputs]:
        """Queue an image that has `waited` seconds so far. Cancelling the future withdraws it."""
        job = _Job(model, pixels, time.perf_counter() - waited)
        self._jobs.put(job)
        return job.outputs

    def close(self) -> None:
        self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while self._next_batch():
            pass
        self._jobs.put(None)  # for the next thread

    def _next_batch(self) -> bool:
        """Run one batch. Return False once `close` was called."""
        taken = [self._jobs.get()]
        with suppress(queue.Empty):
            while len(taken) < self._max_batch:
                taken.append(self._jobs.get_nowait())
        wanted = [job for job in taken if job and job.outputs.set_running_or_notify_cancel()]
        for _, jobs in groupby(wanted, key=lambda job: id(job.model)):  # two, during a swap
            self._run(list(jobs))
        return all(job is not None for job in taken)

    def _run(self, jobs: list[_Job]) -> None:
        model = jobs[0].model
        start = time.perf_counter()
        try:
            embeddings, scores = model.session.run(np.stack([job.pixels for job in jobs]))
        except Exception as error:
            for job in jobs:
                job.outputs.set_exception(error)
            self._on_failure(model)
            return
        seconds = time.perf_counter() - start
        each = seconds / len(jobs) / len(self._threads)  # under load, when it matters
        self.seconds_an_image += _SMOOTHING * (each - self.seconds_an_image)
        self._metrics.batch_size.observe(len(jobs))
        for job, embedding, its_scores in zip(jobs, embeddings, scores, strict=True):
            self._metrics.stage_seconds.labels("queue").observe(start - job.waiting_since)
            self._metrics.stage_seconds.labels("model").observe(seconds)
            job.outputs.set_result(ModelOutputs(embedding, its_scores))
