"""Prometheus metrics, the same whichever worker is scraped.

Counters and histograms go through prometheus_client's files in PROMETHEUS_MULTIPROC_DIR, which
both `newkind serve` and `bentoml serve` set. Gauges describe the workers alive now, so each
worker leaves a note there and a scrape adds the notes up. No label holds a client's text.
"""

import os
import threading
from collections import Counter as EpochStats
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import psutil
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from pydantic import BaseModel

from newkind.core.answers import Answer
from newkind.core.card import ModelCard, Status
from newkind.serving.model import Model

Outcome = Literal[
    "ok", "bad_request", "unauthorized", "too_large", "overloaded", "timeout", "abandoned", "error"
]
STAGES = ("decode", "queue", "model")
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
RECENT_IMAGES = 2000  # the least that a worker remembers, for drift and the unfamiliar share
RECENT_IMAGES_A_CLUSTER = 20


def shared_folder() -> Path | None:
    """The folder that this server's workers share, and that is empty when it starts."""
    folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    return Path(folder) if folder else None


class Note(BaseModel):
    """What one worker says about itself."""

    model: str
    provider: str
    precision: str
    queue_depth: int
    queue_capacity: int
    recent_clusters: dict[int, int]
    recent_unfamiliar: int


class Metrics(Collector):
    def __init__(self, queue_capacity: int) -> None:
        self._registry = CollectorRegistry()
        self.requests = self._counter(
            "requests", "Requests to /predict.", outcome=get_args(Outcome)
        )
        self.request_seconds = self._histogram(
            "request_duration_seconds", "From headers to reply, of answered requests.", SECONDS
        )
        self.stage_seconds = self._histogram(
            "stage_duration_seconds", "An image's time in each stage.", SECONDS, stage=STAGES
        )
        self.batch_size = self._histogram(
            "batch_size", "Images in a batch.", (1, 2, 4, 8, 16, 32, 64, 128)
        )
        self.image_errors = self._counter("image_errors", "Images that could not be used.")
        self.swaps = self._counter(
            "model_swaps", "New models that a worker saw.", outcome=("ok", "refused")
        )
        self._predictions = self._counter(
            "predictions", "Images assigned.", status=get_args(Status)
        )
        self._by_cluster = self._counter("cluster_predictions", "Images assigned.", cluster=())
        self._unfamiliar = self._counter("unfamiliar", "Images assigned but far from the cluster.")
        self._confidence = self._histogram(
            "confidence_ratio",
            "Confidence of the answers.",
            (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99),
            status=get_args(Status),
        )
        self._counter("worker_starts", "Workers started, replacements included.").inc()

        self.queue_depth = 0
        self._queue_capacity = queue_capacity
        self._recent: deque[tuple[int, bool]] = deque()
        self._noting = threading.Lock()

    def serving(self, model: Model) -> None:
        """Start over with the figures that belong to one model."""
        for cluster in model.card.clusters:
            self._by_cluster.labels(cluster.id)
        length = max(RECENT_IMAGES, RECENT_IMAGES_A_CLUSTER * len(model.card.clusters))
        self._model, self._recent = model, deque(maxlen=length)
        self.leave_note()

    def answered(self, model: Model, answer: Answer) -> None:
        self._predictions.labels(answer.status).inc()
        self._by_cluster.labels(answer.cluster).inc()
        self._confidence.labels(answer.status).observe(answer.confidence)
        self._unfamiliar.inc(answer.unfamiliar)
        if model is self._model:
            self._recent.append((answer.cluster, answer.unfamiliar))

    def leave_note(self) -> None:
        if folder := shared_folder():
            # Not through `atomic`: a note need not outlive a power cut, nor fail on a full disk.
            with self._noting, suppress(OSError):
                aside = folder / f"{os.getpid()}.writing"
                aside.write_text(self._note().model_dump_json())
                aside.replace(aside.with_suffix(".note"))

    def exposition(self) -> bytes:
        registry = CollectorRegistry()
        if folder := shared_folder():
            MultiProcessCollector(registry, str(folder))
        else:
            registry.register(self._registry)
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        card, id = self._model.card, self._model.id
        workers = {**dict(_live_notes()), os.getpid(): self._note()}
        notes = workers.values()
        recent = sum(
            (EpochStats(note.recent_clusters) for note in notes if note.model == id), EpochStats()
        )
        unfamiliar = sum(note.recent_unfamiliar for note in notes if note.model == id)
        gauges = {
            "workers": ("Workers that are serving.", len(notes)),
            "queue_depth": ("Images taken and not answered.", sum(n.queue_depth for n in notes)),
            "queue_capacity": ("The most images taken.", sum(n.queue_capacity for n in notes)),
            "resident_memory_bytes": ("Memory of the workers.", sum(map(_memory, workers))),
            "unfamiliar_ratio": ("Share of recent images.", unfamiliar / max(1, recent.total())),
            "cluster_drift_ratio": ("Recent cluster mix against training's.", drift(card, recent)),
        }
        for name, (text, value) in gauges.items():
            yield GaugeMetricFamily(f"newkind_{name}", text, value)

        labels = ("model", "provider", "precision")
        info = GaugeMetricFamily("newkind_model_info", "Workers on each model.", labels=labels)
        for identity, count in EpochStats(
            (n.model, n.provider, n.precision) for n in notes
        ).items():
            info.add_metric(identity, count)
        yield info

    def _note(self) -> Note:
        model, recent = self._model, self._recent.copy()
        return Note(
            model=model.id,
            provider=model.session.provider,
            precision=model.precision,
            queue_depth=self.queue_depth,
            queue_capacity=self._queue_capacity,
            recent_clusters=EpochStats(cluster for cluster, _ in recent),
            recent_unfamiliar=sum(unfamiliar for _, unfamiliar in recent),
        )

    def _counter(self, name: str, text: str, **label: Iterable[str]) -> Counter:
        counter = Counter(f"newkind_{name}", text, label, registry=self._registry)
        _start_at_zero(counter, *label.values())
        return counter

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], **label: Iterable[str]
    ) -> Histogram:
        histogram = Histogram(
            f"newkind_{name}", text, label, registry=self._registry, buckets=buckets
        )
        _start_at_zero(histogram, *label.values())
        return histogram


def drift(card: ModelCard, recent: EpochStats[int]) -> float:
    """The share of images that would have to change cluster to restore training's mix.

    That is the total variation distance, less what chance alone gives a sample of this size.
    """
    if not recent or not card.calibration.cluster_mix:
        return 0.0
    expected = np.array(card.calibration.cluster_mix)
    seen = np.array([recent[cluster.id] for cluster in card.clusters]) / recent.total()
    chance = np.sqrt(2 * expected * (1 - expected) / (np.pi * recent.total()))
    return max(0.0, float((np.abs(seen - expected) - chance).sum() / 2))


def _start_at_zero(metric: Counter | Histogram, values: Iterable[str] = ()) -> None:
    """`rate()` misses the first event of a series that appears along with it."""
    for value in values:
        metric.labels(value)


def _live_notes() -> Iterator[tuple[int, Note]]:
    folder = shared_folder()
    for file in folder.glob("*.note") if folder else ():
        with suppress(OSError):  # another worker's scrape removed it first
            if _memory(pid := int(file.stem)):
                yield pid, Note.model_validate_json(file.read_bytes())
            else:
                file.unlink()


def _memory(pid: int) -> int:
    """Zero for a process that has ended."""
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0
