"""One accuracy measurement: a method, on a pile of an image set, with a seed.

It trains as `newkind train` does, and scores the last epoch on the cached centre views, which
saves a pass through the backbone.
"""

import dataclasses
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

from benchmarks.piles import chosen_rows
from newkind.serving.atomic import write_text
from newkind.trainer.clustering.accuracy import matched_accuracy
from newkind.trainer.clustering.kmeans import kmeans, semi_supervised_kmeans
from newkind.trainer.config import Config, build_config
from newkind.trainer.data.dataset import Dataset
from newkind.trainer.data.packing import pack
from newkind.trainer.engine import join_ranks
from newkind.trainer.evaluate import read_truth
from newkind.trainer.job import AUTO_VIEWS, Job, Materials
from newkind.trainer.monitor import Metrics
from newkind.trainer.objective.settings import Settings
from newkind.trainer.passes import embed, nearest_prototypes
from newkind.trainer.progress import Progress
from newkind.trainer.run_folder import Record, RunFolder
from newkind.trainer.training import learn

BASELINES = ("k-means", "ss-k-means")  # on the frozen features


@dataclass(frozen=True)
class ImageSet:
    """A folder with labelled/, unlabelled/ and truth.csv."""

    folder: Path
    pixels: int
    views: int = AUTO_VIEWS

    @classmethod
    def parse(cls, text: str) -> "ImageSet":
        """FOLDER:PIXELS, or FOLDER:PIXELS:VIEWS."""
        if not (match := re.fullmatch(r"(.+?):(\d+)(?::(\d+))?", text)):
            raise ValueError(f"{text} does not end in :PIXELS or :PIXELS:VIEWS")
        return cls(Path(match[1]), int(match[2]), int(match[3] or AUTO_VIEWS))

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
class Trial:
    images: ImageSet
    method: str = "full"  # a recipe, or one of the baselines
    pile: str = "whole"
    count: float | None = 1.0  # the count that is given, over the true one; None to estimate it
    values: dict[str, Any] = field(default_factory=dict)  # by config key
    seed: int = 0

    def result(self, work: Path) -> dict[str, Any]:
        """Measure, unless the work folder remembers this config. It does not notice new code."""
        file = self.file(work)
        if not file.exists():
            write_text(file, json.dumps(self._measure(work)))
        return json.loads(file.read_text())

    def file(self, work: Path) -> Path:
        off = {f"objective.{key}": value for key, value in dataclasses.asdict(Settings()).items()}
        config = {k: v for k, v in self._config(work, "-").flat().items() if v != off.get(k)}
        key = json.dumps([self.method, self.pile, self.count, config], sort_keys=True)
        return work / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

    def _config(self, work: Path, output: str) -> Config:
        values = {
            "data.shards": str(work / "shards" / self.images.name),
            "data.cached_views": self.images.views,
            "model.image_size": self.images.pixels,
            "objective.recipe": "simgcd" if self.method in BASELINES else self.method,
            "train.seed": self.seed,
            "output": output,
        }
        return build_config({}, values | self.values)

    def _measure(self, work: Path) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as run:
            config = self._config(work, run)
            _pack_once(self.images.folder, config.data.shards)
            materials = Materials.open(config, ranks=1)
            dataset = materials.dataset
            classes = self.images.true_classes(dataset)
            rows = chosen_rows(self.pile, classes, dataset.labels)
            roster = dataclasses.replace(materials.roster, rows=rows)
            materials = dataclasses.replace(materials, roster=roster)
            if self.count is not None:
                given = round(self.count * (int(classes[rows].max()) + 1))
                config = config.updated({"model.classes": given})

            job = Job(config, materials, join_ranks(timeout_seconds=60), Progress(quiet=True))
            found = self._clustered(job) if self.method in BASELINES else _trained(job, materials)

        truth, old = classes[job.pile()], len(dataset.classes)
        accuracy = matched_accuracy(truth, found, truth < old)
        return accuracy._asdict() | {"classes": job.config.model.classes}

    def _clustered(self, job: Job) -> np.ndarray:
        """The pile's clusters. A baseline needs no calibration, so it gets every label."""
        features = embed(job, job.open_feed().centre_views(job.rows), len(job.rows))
        labels, count = torch.from_numpy(job.roster.given[job.rows]), int(job.config.model.classes)
        if self.method == "k-means":
            _, clusters = kmeans(features, count, seed=self.seed)
        else:
            _, clusters = semi_supervised_kmeans(features, labels, count, seed=self.seed)
        return clusters[labels < 0].numpy()


@cache
def _pack_once(folder: Path, shards: str) -> None:
    pack(folder / "labelled", folder / "unlabelled", shards)


def _trained(job: Job, materials: Materials) -> np.ndarray:
    learner, _ = learn(job, RunFolder(job.run), Record(inputs=materials.inputs()), Metrics())
    return nearest_prototypes(job, learner.student, job.pile())
