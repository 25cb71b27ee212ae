"""One accuracy measurement: a method, on an image set, with a seed.

It trains as `newkind train` does, and scores the last epoch on the cached centre views, which
saves a pass through the backbone.
"""

import hashlib
import json
import re
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from newkind.core.atomic import write_text
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.features.kmeans import kmeans
from newkind.features.vectors import group_means
from newkind.runs.accuracy import matched_accuracy
from newkind.runs.training_set import TrainingSet
from newkind.runs.truth import read_truth
from newkind.trainer import assembly
from newkind.trainer.config.loading import build_config, updated
from newkind.trainer.config.objective import Objective
from newkind.trainer.config.schema import Config
from newkind.trainer.finish import outputs
from newkind.trainer.passes import embed
from newkind.trainer.prepare import auto, inputs
from newkind.trainer.prepare.sample import read_sample
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import init_distributed
from newkind.trainer.runtime.metrics import Metrics

BASELINES = ("k-means", "ss-k-means")  # on the frozen features


@dataclass(frozen=True)
class ImageSet:
    """A folder with labelled/, unlabelled/ and truth.csv."""

    folder: Path
    pixels: int
    views: int = auto.VIEWS

    @classmethod
    def parse(cls, text: str) -> "ImageSet":
        """FOLDER:PIXELS, or FOLDER:PIXELS:VIEWS."""
        match = re.fullmatch(r"(.+?):(\d+)(?::(\d+))?", text)
        if not match:
            raise ValueError(f"{text} does not end in :PIXELS or :PIXELS:VIEWS")
        return cls(Path(match[1]), int(match[2]), int(match[3] or auto.VIEWS))

    @property
    def name(self) -> str:
        return self.folder.name

    def true_classes(self, dataset: Dataset) -> np.ndarray:
        """Every image's class, numbered with the old ones first."""
        truth = read_truth(self.folder / "truth.csv")
        names = [*dataset.classes, *sorted(set(truth.values()) - set(dataset.classes))]
        classes = dataset.labels.astype(int)
        pile = np.flatnonzero(classes < 0)
        classes[pile] = [names.index(truth[dataset.path(row)]) for row in pile.tolist()]
        return classes


@dataclass(frozen=True)
class Measurement:
    images: ImageSet
    method: str = "full"  # a recipe, or one of the baselines
    count: float | None = 1.0  # the count that is given, over the true one; None to estimate it
    values: dict[str, Any] = field(default_factory=dict)  # by config key
    seed: int = 0

    def result(self, work: Path) -> dict[str, Any]:
        """Measure, unless the work folder remembers this config and this code."""
        file = self.file(work)
        if not file.exists():
            write_text(file, json.dumps(self._measure(work)))
        return json.loads(file.read_text())

    def file(self, work: Path) -> Path:
        off = {f"objective.{key}": value for key, value in Objective().model_dump().items()}
        config = {k: v for k, v in self._config(work, "-").flat().items() if v != off.get(k)}
        key = json.dumps([self.method, self.count, config, _code_digest()], sort_keys=True)
        return work / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

    def _config(self, work: Path, output: str) -> Config:
        values = {
            "data.shards": str(work / "shards" / self.images.name),
            "data.cached_views": self.images.views,
            "data.framing": "centre",
            "data.flip": True,
            "model.image_size": self.images.pixels,
            "objective.recipe": "simgcd" if self.method in BASELINES else self.method,
            "train.seed": self.seed,
            "train.trackers": [],
            "output": output,
        }
        return build_config({}, values | self.values)

    def _measure(self, work: Path) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as run:
            config = self._config(work, run)
            _pack_once(self.images.folder, config.data.shards)
            dataset, world = inputs.open_shards(config.data), init_distributed(timeout_seconds=60)
            groups = auto.choose_groups(config, dataset, world)
            data = inputs.open_training_set(config, dataset, groups, world.size)
            classes = self.images.true_classes(data.dataset)
            if self.count is not None:
                given = round(self.count * (int(classes[data.rows].max()) + 1))
                config = updated(config, {"model.classes": given})
            if self.method in BASELINES:
                found, count = self._clustered(config, data, world)
            else:
                found, count = trained(config, data, world)

        truth = classes[data.pile(data.rows)]
        old = len(data.dataset.classes)
        return matched_accuracy(truth, found, truth < old)._asdict() | {"classes": count}

    def _clustered(self, config: Config, data: TrainingSet, world: World) -> tuple[np.ndarray, int]:
        """The pile's clusters. A baseline needs no calibration, so it gets every label."""
        prefix, tail = inputs.load_backbone(config.model).to(world.device)
        feed = auto.choose_feed(config, data, prefix, world)
        feed.prepare(world)
        features = embed(tail, feed.centre_views(data.rows), len(data.rows), world)
        labels, count = data.given[data.rows], int(config.model.classes)
        used = None if self.method == "k-means" else labels
        clusters = kmeans(features.numpy(), count, labels=used, seed=self.seed).clusters
        return clusters[labels < 0], count


@cache
def _pack_once(folder: Path, shards: str) -> None:
    pack(folder / "labelled", folder / "unlabelled", shards)


@cache
def _code_digest() -> str:
    """Of all the source that a figure depends on, so that none is remembered from older code."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for part in (
        "benchmarks",
        "kernels",
        "newkind/core",
        "newkind/features",
        "newkind/runs",
        "trainer",
    ):
        for file in sorted((root / part).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def trained(config: Config, data: TrainingSet, world: World) -> tuple[np.ndarray, int]:
    """The stages of `pipeline.learn`, up to the classifier: the pile's clusters, and the count."""
    view = auto.choose_view(config, data, world)
    config = view.config
    prefix, tail = view.backbone
    feed = auto.choose_feed(config, data, prefix, world)
    feed.prepare(world)
    sample = read_sample(data, feed, tail, config.train.seed, world)
    frozen = auto.choose_features(config, data, sample, world)
    config = auto.resolve(
        config, data, feed, frozen, auto.count_classes(config, data, frozen, world)
    )
    trainer = assembly.build_trainer(config, data, feed, tail, world, frozen)
    assembly.run_trainer(trainer, config, data, feed, Metrics(), resumed=None)
    final = outputs.final_classifier(config, data, feed, frozen, tail, trainer.student, world)

    pile = data.pile(data.rows)
    embeddings = embed(final.model.tail, feed.centre_views(pile), len(pile), world).numpy()
    if final.pooled:
        embeddings = group_means(embeddings, data.group_of(pile))
    return final.model.scores(torch.from_numpy(embeddings)).argmax(
        dim=1
    ).numpy(), config.model.classes
