"""The pile as the frozen features sort it: how many classes, how large, and which images.

Training starts from this, takes its class sizes from it, and is held to be no worse.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from newkind.features.bursts import show_one_thing, with_look_alikes
from newkind.features.count import Census, CountEstimate, can_count, take_census
from newkind.features.kmeans import kmeans
from newkind.features.lda import fit_discriminant
from newkind.features.ridge import ridge_scores
from newkind.features.sizes import Sizes, estimate_sizes
from newkind.features.vectors import Affine, group_means, unit
from newkind.features.whitening import fit_whitening

DOUBT = 0.2  # the share by which the estimated count may well be wrong
LEAST_DOUBT = 2  # classes by which a count that is given may exceed it, in any case
SHRINK = 0.1  # light, since the whole pile is behind the scatter that it shrinks
NOVEL = 0.25  # from this chance of being in a new cluster, an image may start one
HELD = 0.9  # the share of those that the new clusters should be able to hold


class Partition(NamedTuple):
    clusters: np.ndarray  # [n] each image's
    used: int  # the number of clusters in use; they come first
    even: bool  # whether the classes look equally large


def first_guess(images: int) -> int:
    """With no label to say what a class is. It errs high: merging is easier than splitting."""
    return max(2, min(round(math.sqrt(images / 2)), 200))


class Pile(NamedTuple):
    """Labelled and unlabelled items together."""

    features: np.ndarray  # [n, F] centred
    labels: np.ndarray  # [n] a person's, or -1
    hints: np.ndarray  # [n] those, and the sure members of an earlier round's clusters
    groups: np.ndarray  # [n]
    drawn: np.ndarray  # [n] booleans; false for an item that is there only to place its class


class Clustering:
    """Nothing is computed until it is asked for."""

    def __init__(
        self,
        pile: Pile,
        *,
        find_bursts: bool,
        chance_unevenness: float,
        seed: int,
    ) -> None:
        self.pile = pile
        self.features = pile.features
        self._find_bursts, self._chance, self._seed = find_bursts, chance_unevenness, seed
        self._known = int(pile.hints.max()) + 1
        self._sizes: dict[int, Sizes] = {}
        self._sorted: dict[tuple[int, bool, bool], Partition] = {}

    @property
    def can_count(self) -> bool:
        """False if classes are labelled, but none in two groups."""
        return not self._known or can_count(self._units[2]) or (self._units[2] >= 0).all()

    def count(self) -> CountEstimate:
        """The clusters that the pile needs. Every known cluster is among them."""
        if not self._known:
            return CountEstimate(first_guess(len(self._units[0])))
        count = self._even_count or self._enough()
        return self._census.estimate._replace(classes=count)

    def partition(self, count: int) -> Partition:
        """Into `count` clusters at most. Those that nothing supports stay empty."""
        if not self._known or self._looks_even(count):
            return self._sort(count, even=True)
        if not can_count(self._units[2]):
            return self._sort(count)
        if self._even_count and self._even_count <= count:
            return self._sort(self._even_count, even=True)
        if count <= max(self._most, self._census_count + LEAST_DOUBT):
            return self._natural(count)
        return self._natural(max(self._enough(), self._known + 1))  # the count was a generous guess

    def sizes(self, count: int) -> Sizes:
        if count not in self._sizes:
            arrays = (self.points, self.pile.hints, self.pile.drawn)
            self._sizes[count] = estimate_sizes(
                *arrays, known=self._known, classes=count, seed=self._seed
            )
        return self._sizes[count]

    def kmeans(self, points: np.ndarray, count: int, among: np.ndarray | bool = True) -> np.ndarray:
        """Semi-supervised k-means on some images. The rest go to the likeliest known class."""
        hints = self.pile.hints
        among, clusters = among | (hints >= 0), np.zeros(len(hints), int)
        if not among.all():
            clusters = group_means(ridge_scores(self.features, hints), self.pools).argmax(axis=1)
        pooled = unit(group_means(points, self.pools))[among]
        clusters[among] = kmeans(pooled, count, labels=hints[among], seed=self._seed).clusters
        return clusters

    @cached_property
    def groups(self) -> np.ndarray:
        if not self._find_bursts:
            return self.pile.groups
        return with_look_alikes(unit(self.features), self.pile.groups, self.pile.labels)

    @cached_property
    def pooled(self) -> bool:
        """Whether a group's images are of one class, and so are judged by their mean."""
        return show_one_thing(unit(self.features), self.groups, self.pile.labels)

    @cached_property
    def pools(self) -> np.ndarray:
        return self.groups if self.pooled else np.arange(len(self.features))

    @cached_property
    def metric(self) -> Affine:
        return fit_whitening(self.features, self.groups, self.pile.labels)

    @cached_property
    def points(self) -> np.ndarray:
        return unit(self.metric(self.features))

    def _sort(self, count: int, *, even: bool = False, novel_only: bool = False) -> Partition:
        if (key := (count, even, novel_only)) not in self._sorted:
            start = self.kmeans(self.points, count, self._novel if novel_only else True)
            fit = fit_discriminant(self.points, start, self.pile.hints, self.pools, count, SHRINK)
            self._sorted[key] = Partition(fit.clusters, count, even)
        return self._sorted[key]

    def _natural(self, count: int) -> Partition:
        """Only images that look new make up the new clusters."""
        return self._sort(min(count, self._known + int(self._novel.sum())), novel_only=True)

    def _enough(self) -> int:
        """The census takes small classes that lie together for one, which cannot hold them all."""
        least = self._census_count
        if least == self._known:
            return least
        held = {}
        for count in (*range(least, self._most, max(1, least // 20)), self._most):
            held[count] = (self._natural(count).clusters >= self._known).sum()
            if held[count] >= HELD * self._novel.sum():
                return count
        # No count holds them, and clusters that hold hardly more would only split classes.
        return next(count for count in held if held[count] >= HELD * max(held.values()))

    def _looks_even(self, count: int) -> bool:
        return self.sizes(count).unevenness <= self._chance

    @cached_property
    def _even_count(self) -> int | None:
        """Where classes are equally large, the old ones' size gives the count more exactly."""
        estimate = self._census_count
        if not 0 < self._known < estimate:
            return None
        images = self.sizes(estimate).images
        count = round(float(images.sum() / images[: self._known].mean().clip(1)))
        near = count > self._known and abs(count - estimate) <= DOUBT * estimate
        return count if near and self._looks_even(count) else None

    @cached_property
    def _novel(self) -> np.ndarray:
        return (self._census.chances > NOVEL) & (self.pile.hints < 0)

    @cached_property
    def _census(self) -> Census:
        """With a pool as one image, and from a person's labels alone.

        An earlier round's sure members are only the cores of their classes. And in a metric that
        drew the labelled images together, each class's fringe would look new.
        """
        first, members, labels = self._units
        points = unit(fit_whitening(self.features, self.groups)(self.features))
        units = unit(group_means(points, self.pools))[first]
        hints, carried = self.pile.hints, np.full(len(first), -1)
        np.maximum.at(carried, members, np.where(np.isin(hints, labels), -1, hints))
        count, chances = take_census(units, labels, self.groups[first], carried, seed=self._seed)
        return Census(count, chances[members])

    @cached_property
    def _units(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pool's first image, each image's pool, and each pool's label."""
        _, first, members = np.unique(self.pools, return_index=True, return_inverse=True)
        labels = np.full(len(first), -1)
        np.maximum.at(labels, members, self.pile.labels)
        return first, members, labels

    @property
    def _most(self) -> int:
        return math.ceil((1 + DOUBT) * self._census_count)

    @property
    def _census_count(self) -> int:
        return max(self._census.estimate.classes, self._known)
