"""Prometheus metrics, the same whichever worker is scraped.

They go through prometheus_client's files in PROMETHEUS_MULTIPROC_DIR, which BentoML sets. No label
holds a client's text.
"""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from prometheus_client.registry import Collector

from newkind.core.answers import Answer
from newkind.core.card import ModelCard, Status
from newkind.serving.model import LoadedModel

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


class ServiceMetrics(Collector):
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
        self._unfamiliar = self._counter("unfamiliar", "Images unlike the training images.")
        self._confidence = self._histogram(
            "confidence_ratio",
            "Confidence of the answers.",
            (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99),
            status=get_args(Status),
        )
        self.captured = self._counter(
            "captured",
            "Images chosen for the capture.",
            outcome=("unfamiliar", "sample", "duplicate", "dropped", "failed"),
        )
        self.shadowed = self._counter(
            "shadow_predictions",
            "Images chosen for the shadow model.",
            outcome=("agreed", "renamed", "disagreed", "dropped", "failed"),
        )
        self.capture_bytes = self._gauge("capture_bytes", "Size of the capture.", mode="mostrecent")
        self.capture_limit = self._gauge(
            "capture_limit_bytes", "The most that it may hold.", mode="mostrecent"
        )
        self._counter("worker_starts", "Workers started, replacements included.").inc()

        self._gauge("workers", "Workers that are serving.").set(1)
        self._gauge("queue_capacity", "The most images taken.").set(queue_capacity)
        self.queue_depth = self._gauge("queue_depth", "Images taken and not answered.")
        self._memory = self._gauge("resident_memory_bytes", "Memory of the workers.")
        self._info = self._gauge(
            "model_info", "Workers on each model.", "model", "provider", "precision"
        )
        self._recent_counts = self._gauge("recent", "Not exposed.", "cluster", "unfamiliar")
        self._recent: deque[Gauge] = deque()
        self._model: LoadedModel | None = None
        self._swapping = threading.Lock()

    def serving(self, model: LoadedModel) -> None:
        """Start over with the figures that belong to one model."""
        for cluster in model.card.clusters:
            self._by_cluster.labels(cluster.id)
        with self._swapping:
            if self._model:
                self._info_of(self._model).set(0)
            self._info_of(model).set(1)
            self._model = model
            while self._recent:
                self._recent.pop().dec()
        self.measure_memory()

    def _info_of(self, model: LoadedModel) -> Gauge:
        return self._info.labels(model.id, model.session.provider, model.precision)

    def answered(self, model: LoadedModel, answer: Answer) -> None:
        self._predictions.labels(answer.status).inc()
        self._by_cluster.labels(answer.cluster).inc()
        self._confidence.labels(answer.status).observe(answer.confidence)
        self._unfamiliar.inc(answer.unfamiliar)
        with self._swapping:
            if model is self._model:
                self._recent.append(self._recent_counts.labels(answer.cluster, answer.unfamiliar))
                self._recent[-1].inc()
                kept = max(RECENT_IMAGES, RECENT_IMAGES_A_CLUSTER * len(model.card.clusters))
                if len(self._recent) > kept:
                    self._recent.popleft().dec()

    def measure_memory(self) -> None:
        self._memory.set(psutil.Process().memory_info().rss)

    def exposition(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        families = {family.name: family for family in self._of_all_workers()}
        info = families["newkind_model_info"]
        info.samples = [sample for sample in info.samples if sample.value]  # replaced models
        recent = families.pop("newkind_recent", None)
        by_cluster: dict[int, float] = defaultdict(float)
        unfamiliar = 0.0
        for sample in recent.samples if recent else ():
            by_cluster[int(sample.labels["cluster"])] += sample.value
            if sample.labels["unfamiliar"] == "True":
                unfamiliar += sample.value
        assert self._model
        share = unfamiliar / max(1, sum(by_cluster.values()))
        moved = drift(self._model.card, by_cluster)
        yield from families.values()
        yield GaugeMetricFamily("newkind_unfamiliar_ratio", "Share of recent images.", share)
        yield GaugeMetricFamily("newkind_cluster_drift_ratio", "Recent mix of clusters.", moved)

    def _of_all_workers(self) -> Iterable[Metric]:
        folder = shared_folder()
        if folder is None:
            return self._registry.collect()
        for file in folder.glob("gauge_livesum_*.db"):
            pid = int(file.stem.rpartition("_")[2])
            if not psutil.pid_exists(pid):
                with suppress(FileNotFoundError):  # another worker's scrape was first
                    mark_process_dead(pid, str(folder))
        return MultiProcessCollector(None, str(folder)).collect()

    def _gauge(self, name: str, text: str, *labels: str, mode: Any = "livesum") -> Gauge:
        return Gauge(
            f"newkind_{name}", text, labels, registry=self._registry, multiprocess_mode=mode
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


def drift(card: ModelCard, recent: Mapping[int, float]) -> float:
    """The share of images that would have to change cluster to restore training's mix.

    That is the total variation distance, less what chance alone gives a sample of this size.
    """
    counts = np.array([recent.get(cluster.id, 0) for cluster in card.clusters])
    if not counts.any() or not card.calibration.cluster_mix:
        return 0.0
    expected = np.array(card.calibration.cluster_mix)
    seen = counts / counts.sum()
    chance = np.sqrt(2 * expected * (1 - expected) / (np.pi * counts.sum()))
    return max(0.0, float((np.abs(seen - expected) - chance).sum() / 2))


def _start_at_zero(metric: Counter | Histogram, values: Iterable[str] = ()) -> None:
    """`rate()` misses the first event of a series that appears along with it."""
    for value in values:
        metric.labels(value)
