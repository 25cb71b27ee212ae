"""Before the first step: a pass over the frozen features, the classes and the prototypes."""

import logging
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from newkind.runs.results import ClassCount
from newkind.runs.training_set import TrainingSet
from newkind.trainer.clustering.count import estimate_classes
from newkind.trainer.clustering.kmeans import cluster_sums, semi_supervised_kmeans
from newkind.trainer.clustering.sizes import Sizes, estimate_sizes
from newkind.trainer.clustering.whitening import whitened
from newkind.trainer.config.schema import Config
from newkind.trainer.data.feed import Feed
from newkind.trainer.memory.memory import Memory
from newkind.trainer.model.backbone import Tail
from newkind.trainer.model.network import CosineClassifier, unit
from newkind.trainer.passes import embed, gathered
from newkind.trainer.runtime.distributed import World

SAMPLE_IMAGES = 20_000  # about all that one rank ever holds of the others' features
SAMPLE_A_CLASS = 20  # labelled images of each class that join them
FILL_ROWS = 8192
COUNT_DOUBT = 2  # classes by which an estimate may well be wrong

log = logging.getLogger(__name__)


class Sample(NamedTuple):
    """A bounded part of all ranks' images, which has every known class."""

    features: Tensor  # [n, D]
    rows: np.ndarray  # [n]
    hints: Tensor  # [n] the known class, or -1
    drawn: Tensor  # [n] booleans; false for an image that is there only to place its class


class Start:
    """All ranks call each method together. The pass runs once, and only if something needs it."""

    def __init__(
        self, config: Config, data: TrainingSet, feed: Feed, tail: Tail, world: World
    ) -> None:
        self._objective, self._seed = config.objective, config.train.seed
        self._data, self._feed, self._tail, self._world = data, feed, tail, world
        self._doubt = 0

    def count_classes(self) -> ClassCount:
        """From a person's labels alone.

        An earlier round's sure members are the cores of their classes. Taken for labels, they
        would make each class's fringe look like a new one.
        """
        data, sample = self._data, self._sample
        labels = torch.from_numpy(np.where(data.given >= 0, data.labels, -1)[sample.rows])
        log.info("Estimating the number of classes...")
        seed, self._doubt = self._seed, COUNT_DOUBT
        count = self._world.on_main(lambda: estimate_classes(sample.features, labels, seed=seed))
        count = count.model_copy(update={"classes": max(count.classes, data.known_classes)})
        log.info("Estimated %d classes, old and new together.", count.classes)
        if count.classes == data.known_classes:
            log.warning(
                "No new class was detected. Very small ones can be missed; to look for some "
                "anyway, set model.classes (--classes)."
            )
        return count

    def prototypes(self, count: int) -> Tensor:
        """[K, D]. Only their direction is read, so their norm sets their learning rate."""
        settings, seed = self._objective, self._seed
        start = torch.randn(count, self._tail.width, generator=torch.Generator().manual_seed(seed))
        if count > 1 and (settings.kmeans_start or self._data.previous):
            centres = self._centres(count)
            # What all centres share would make every score high. The speck of noise keeps
            # centres that coincide, as identical images give, from ending at zero.
            start = centres - centres.mean(dim=0) + 1e-6 * start
        return settings.prototype_norm * unit(start)

    def sizes(self, count: int) -> Sizes:
        hints, drawn = self._sample.hints, self._sample.drawn
        known, seed = len(self._data.known), self._seed
        sizes = self._world.on_main(
            lambda: estimate_sizes(
                self._points, hints, drawn, known=known, classes=count, seed=seed, doubt=self._doubt
            )
        )
        return sizes._replace(images=sizes.images * (len(self._data.rows) / int(drawn.sum())))

    @torch.no_grad()
    def fill_banks(self, memory: Memory, classifier: CosineClassifier) -> None:
        if banks := memory.banks:
            for ids, features in zip(
                banks.ids.split(FILL_ROWS), self._features.split(FILL_ROWS), strict=True
            ):
                features = features.to(ids.device)
                memory.write_banks(ids, features, classifier(features))

    def _centres(self, count: int) -> Tensor:
        """The mean feature of each cluster that k-means finds. One that stays empty gets zeros."""
        sample, seed = self._sample, self._seed

        def means() -> Tensor:
            _, clusters = semi_supervised_kmeans(self._points, sample.hints, count, seed=seed)
            return unit(cluster_sums(sample.features, clusters, count))

        return self._world.on_main(means)

    @cached_property
    def _points(self) -> Tensor:
        """The sample as k-means sees it. Only the first rank asks, once all have gathered it."""
        features = self._sample.features
        return whitened(features) if self._objective.whitened_start else features

    @cached_property
    def _features(self) -> Tensor:
        rows = self._feed.rows
        blocks = self._feed.centre_views(rows)
        return embed(self._tail, blocks, len(rows), self._world, "Reading frozen features")

    @cached_property
    def _sample(self) -> Sample:
        data, owned = self._data, self._feed.rows
        shuffled = np.random.default_rng(self._seed).permutation(data.rows)
        by_class = shuffled[np.argsort(data.hints[shuffled], kind="stable")]
        hints = data.hints[by_class]
        place_in_class = np.arange(len(hints)) - np.searchsorted(hints, hints)
        drawn = shuffled[:SAMPLE_IMAGES]
        rows = np.union1d(drawn, by_class[place_in_class < SAMPLE_A_CLASS])
        own = np.isin(owned, rows)
        return Sample(
            gathered(owned[own], self._features[torch.from_numpy(own)], self._world),
            rows,
            torch.from_numpy(data.hints[rows]),
            torch.from_numpy(np.isin(rows, drawn)),
        )
