"""How training is going: metrics.jsonl, a line on the screen, Prometheus and trackers."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from newkind.core.atomic import write_text
from newkind.core.errors import UserError
from newkind.trainer.config.schema import Train
from newkind.trainer.runtime.epoch_stats import EpochStats
from newkind.trainer.runtime.trackers import Trackers

T = TypeVar("T")
FILE = "metrics.jsonl"
PUBLISH_SECONDS = 1.0

log = logging.getLogger(__name__)


class Metrics:
    """The trainer's Prometheus metrics. Those of the model cover the epoch so far."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        place: dict[str, Any] = {"namespace": "newkind_train", "registry": self.registry}
        self.loss = Gauge(
            "loss", "Each loss term before weighting, and the total", ["term"], **place
        )
        self.images = Counter("images", "Images trained on, by all ranks", **place)
        self.speed = Gauge("images_per_second", "Images a second, by all ranks", **place)
        self.data_wait = Counter(
            "data_wait_seconds", "Time that rank 0 waited for batches", **place
        )
        self.new_share = Gauge("new_share_ratio", "Unlabelled images predicted new", **place)
        self.confidence = Gauge("confidence_ratio", "Mean top probability", ["status"], **place)
        self.in_use = Gauge(
            "clusters_in_use", "Clusters with unlabelled images last epoch", **place
        )
        self.clusters = Gauge("clusters", "Clusters that the model has", **place)
        self.checkpoint_age = Gauge("checkpoint_age_seconds", "Time since a checkpoint", **place)
        self.step = Gauge("step", "Steps done", **place)
        self.planned_steps = Gauge("planned_steps", "Steps in the whole run", **place)

    def describe(self, steps: int, clusters: int, checkpoint_age: Callable[[], float]) -> None:
        self.planned_steps.set(steps)
        self.clusters.set(clusters)
        self.checkpoint_age.set_function(checkpoint_age)

    @contextmanager
    def served(self, host: str, port: int | None) -> Iterator[None]:
        if port is None:
            yield
            return
        try:
            server, _ = start_http_server(port, host, self.registry)
        except OSError as error:
            raise UserError(
                f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
                "Set train.metrics_port or train.metrics_host to another."
            ) from error
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()


class Monitor:
    def __init__(
        self,
        metrics: Metrics,
        stats: EpochStats,
        train: Train,
        history: list[dict[str, Any]],
        run: Path | None,
    ) -> None:
        """Only the main rank is given the run folder to write to."""
        self._metrics = metrics
        self._stats = stats
        self._train = train
        self._run = run
        self.history = history
        self._published_at = time.monotonic()
        self._begin_epoch()
        self._trackers = Trackers()
        if run:  # a killed run may have logged epochs past its checkpoint
            write_text(run / FILE, "".join(json.dumps(line) + "\n" for line in history))
            self._trackers.start(train.trackers, run, history)

    def waiting_for(self, items: Iterator[T]) -> Iterator[T]:
        while True:
            began = time.monotonic()
            item = next(items, None)
            if item is None:
                return
            waited = time.monotonic() - began
            self._waited += waited
            self._metrics.data_wait.inc(waited)
            yield item

    def after_step(self, step: int) -> None:
        self._steps += 1
        self._metrics.images.inc(self._train.batch_size)
        if time.monotonic() - self._published_at > PUBLISH_SECONDS:
            self._publish(step)

    def after_epoch(self, step: int, accuracy: dict[str, float | None]) -> None:
        line = {"epoch": len(self.history) + 1, **self._publish(step), **accuracy}
        self._metrics.in_use.set(line["clusters_in_use"])
        self.history.append(line)
        if self._run:
            with (self._run / FILE).open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
        self._trackers.add(line)
        if line["epoch"] == self._train.epochs:
            self._trackers.finish()
        log.info(
            f"epoch {line['epoch']}/{self._train.epochs}: loss {line['loss']:.3f}, "
            f"{line['new_share'] or 0:.0%} predicted new, "
            f"{line['clusters_in_use']} clusters in use, "
            f"{line['images_per_second']:,.0f} images/s"
        )
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        self._epoch_began = time.monotonic()
        self._steps = 0
        self._waited = 0.0

    def _publish(self, step: int) -> dict[str, Any]:
        metrics = self._metrics
        terms = self._stats.terms()
        predictions = self._stats.predictions()
        self._published_at = time.monotonic()
        seconds = self._published_at - self._epoch_began
        speed = self._steps * self._train.batch_size / max(seconds, 1e-9)

        for name, value in terms.items():
            metrics.loss.labels("total" if name == "loss" else name).set(value)
        for status in ("old", "new"):
            confidence = predictions[f"confidence_{status}"]
            if confidence is not None:
                metrics.confidence.labels(status).set(confidence)
        metrics.new_share.set(predictions["new_share"] or 0)
        metrics.speed.set(speed)
        metrics.step.set(step)
        timing = {"seconds": seconds, "images_per_second": speed, "data_wait_seconds": self._waited}
        return terms | predictions | timing
