"""Before the first step: a pass over the frozen features, the classes and the prototypes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .clustering.count import estimate_classes
from .clustering.kmeans import cluster_sums, semi_supervised_kmeans
from .clustering.sizes import Sizes, estimate_sizes
from .clustering.whitening import whitened
from .job import Job
from .learner import Learner
from .model.network import unit
from .passes import embed, gathered
from .results import ClassCount

SAMPLE_IMAGES = 20_000  # about all that one rank ever holds of the others' features
SAMPLE_A_CLASS = 20  # labelled images of each class that join them
FILL_ROWS = 8192
COUNT_DOUBT = 2  # classes by which an estimate may well be wrong


class Sample(NamedTuple):
    """A bounded part of all ranks' images, which has every known class."""

    features: Tensor  # [n, D]
    rows: np.ndarray  # [n]
    hints: Tensor  # [n] the known class, or -1
    drawn: Tensor  # [n] booleans; false for an image that is there only to place its class


class Start:
    """All ranks call each method together. The pass runs once, and only if something needs it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._doubt = COUNT_DOUBT if job.config.model.classes == "auto" else 0

    def count_classes(self) -> ClassCount:
        """From a person's labels alone.

        An earlier round's sure members are the cores of their classes. Taken for labels, they
        would make each class's fringe look like a new one.
        """
        job, roster, sample = self._job, self._job.roster, self._sample
        labels = torch.from_numpy(np.where(roster.given >= 0, roster.labels, -1)[sample.rows])
        job.progress.say("Estimating the number of classes...")
        seed = job.config.train.seed
        count = job.ranks.first(lambda: estimate_classes(sample.features, labels, seed=seed))
        return count.model_copy(update={"classes": max(count.classes, roster.known_classes)})

    def prototypes(self, count: int) -> Tensor:
        """[K, D]. Only their direction is read, so their norm sets their learning rate."""
        job = self._job
        settings, seed = job.config.objective, job.config.train.seed
        start = torch.randn(count, job.tail.width, generator=torch.Generator().manual_seed(seed))
        if count > 1 and (settings.kmeans_start or job.config.train.previous_run):
            centres = self._centres(count)
            # What all centres share would make every score high. The speck of noise keeps
            # centres that coincide, as identical images give, from ending at zero.
            start = centres - centres.mean(dim=0) + 1e-6 * start
        return settings.prototype_norm * unit(start)

    def sizes(self, count: int) -> Sizes:
        job, hints, drawn = self._job, self._sample.hints, self._sample.drawn
        known, seed = len(job.roster.known), job.config.train.seed
        sizes = job.ranks.first(
            lambda: estimate_sizes(
                self._points, hints, drawn, known=known, classes=count, seed=seed, doubt=self._doubt
            )
        )
        return sizes._replace(images=sizes.images * (len(job.roster.rows) / int(drawn.sum())))

    @torch.no_grad()
    def fill_banks(self, learner: Learner) -> None:
        if banks := learner.memory.banks:
            for ids, features in zip(
                banks.ids.split(FILL_ROWS), self._features.split(FILL_ROWS), strict=True
            ):
                features = features.to(ids.device)
                learner.memory.write_banks(ids, features, learner.student.classifier(features))

    def _centres(self, count: int) -> Tensor:
        """The mean feature of each cluster that k-means finds. One that stays empty gets zeros."""
        sample, seed = self._sample, self._job.config.train.seed

        def means() -> Tensor:
            _, clusters = semi_supervised_kmeans(self._points, sample.hints, count, seed=seed)
            return unit(cluster_sums(sample.features, clusters, count))

        return self._job.ranks.first(means)

    @cached_property
    def _points(self) -> Tensor:
        """The sample as k-means sees it. Only the first rank asks, once all have gathered it."""
        features = self._sample.features
        return whitened(features) if self._job.config.objective.whitened_start else features

    @cached_property
    def _features(self) -> Tensor:
        job = self._job
        return embed(
            job, job.open_feed().centre_views(job.rows), len(job.rows), "Reading frozen features"
        )

    @cached_property
    def _sample(self) -> Sample:
        job, roster = self._job, self._job.roster
        shuffled = np.random.default_rng(job.config.train.seed).permutation(roster.rows)
        by_class = shuffled[np.argsort(roster.hints[shuffled], kind="stable")]
        hints = roster.hints[by_class]
        place_in_class = np.arange(len(hints)) - np.searchsorted(hints, hints)
        drawn = shuffled[:SAMPLE_IMAGES]
        rows = np.union1d(drawn, by_class[place_in_class < SAMPLE_A_CLASS])
        own = np.isin(job.rows, rows)
        return Sample(
            gathered(job, job.rows[own], self._features[torch.from_numpy(own)]),
            rows,
            torch.from_numpy(roster.hints[rows]),
            torch.from_numpy(np.isin(rows, drawn)),
        )
