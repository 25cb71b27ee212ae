"""How training is going: metrics.jsonl, a line on the screen, and Prometheus."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from ..serving.atomic import write_text
from ..serving.errors import UserError
from .job import Job
from .learner import Learner

T = TypeVar("T")
FILE = "metrics.jsonl"
PUBLISH_SECONDS = 1.0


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
        self, job: Job, learner: Learner, metrics: Metrics, history: list[dict[str, Any]]
    ) -> None:
        self._job, self._learner, self._metrics, self.history = job, learner, metrics, history
        self.saved_at = self._epoch_began = self._published_at = time.monotonic()
        self._steps, self._waited = 0, 0.0  # in this epoch
        metrics.checkpoint_age.set_function(lambda: time.monotonic() - self.saved_at)
        metrics.planned_steps.set(learner.total_steps)
        metrics.clusters.set(len(learner.student.classifier.weight))
        if job.ranks.is_first:  # a killed run may have logged epochs past its checkpoint
            write_text(job.run / FILE, "".join(json.dumps(line) + "\n" for line in history))

    def waiting_for(self, items: Iterator[T]) -> Iterator[T]:
        while True:
            began = time.monotonic()
            if (item := next(items, None)) is None:
                return
            waited = time.monotonic() - began
            self._waited += waited
            self._metrics.data_wait.inc(waited)
            yield item

    def after_step(self) -> None:
        self._steps += 1
        self._metrics.images.inc(self._job.config.train.batch_size)
        if time.monotonic() - self._published_at > PUBLISH_SECONDS:
            self._publish()

    def after_epoch(self, accuracy: dict[str, float | None]) -> None:
        job = self._job
        line = {"epoch": len(self.history) + 1, **self._publish(), **accuracy}
        self._metrics.in_use.set(line["clusters_in_use"])
        self.history.append(line)
        if job.ranks.is_first:
            with (job.run / FILE).open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
        job.progress.say(
            f"epoch {line['epoch']}/{job.config.train.epochs}: loss {line['loss']:.3f}, "
            f"{line['new_share'] or 0:.0%} predicted new, "
            f"{line['clusters_in_use']} clusters in use, "
            f"{line['images_per_second']:,.0f} images/s"
        )
        self._steps, self._waited, self._epoch_began = 0, 0.0, time.monotonic()

    def _publish(self) -> dict[str, Any]:
        metrics, tally = self._metrics, self._learner.tally
        terms, predictions = tally.terms(), tally.predictions()
        self._published_at = time.monotonic()
        seconds = self._published_at - self._epoch_began
        speed = self._steps * self._job.config.train.batch_size / max(seconds, 1e-9)

        for name, value in terms.items():
            metrics.loss.labels("total" if name == "loss" else name).set(value)
        for status in ("old", "new"):
            if (confidence := predictions[f"confidence_{status}"]) is not None:
                metrics.confidence.labels(status).set(confidence)
        metrics.new_share.set(predictions["new_share"] or 0)
        metrics.speed.set(speed)
        metrics.step.set(self._learner.step)
        timing = {"seconds": seconds, "images_per_second": speed, "data_wait_seconds": self._waited}
        return terms | predictions | timing
