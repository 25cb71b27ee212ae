"""Sorting a pile into old and new classes, from features alone. docs/method.md has the method.

1. `points`: the features, whitened so that classes stand apart.
2. `old_classes`: every item's best old class.
3. `new_classes`: the parts of the pile that, by the `evidence`, are clearly unlike their old class.
4. `partition`: EM settles every item among the old and the new classes. A new class is dropped if
   its settled members no longer look new.

A quick look serves this result. Training starts from it.
"""

import math
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.stats import median_abs_deviation

from newkind.features.bursts import show_one_thing, with_look_alikes
from newkind.features.evidence import MOST_SURPLUS, Evidence, gather_evidence
from newkind.features.kmeans import kmeans
from newkind.features.lda import Discriminant, fit_discriminant
from newkind.features.new_classes import NewClass, Rules, find_new_classes
from newkind.features.novelty import cross_fitted_scores
from newkind.features.sizes import Sizes, estimate_sizes
from newkind.features.vectors import (
    Affine,
    Floats,
    Groups,
    Indices,
    Labels,
    Mask,
    Points,
    group_means,
    sums,
    unit,
)
from newkind.features.whitening import fit_reduction, fit_whitening

UNEVENNESS = 0.2  # up to this, classes count as equally large
COUNT_DOUBT = 0.3  # the share by which equal sizes may correct the count
MOST_CLUSTERS_WITHOUT_LABELS = 200


class ItemFeatures(NamedTuple):
    """Labelled and unlabelled items together."""

    features: Points  # [n, F] centred
    labels: Labels  # a person's
    pseudo_labels: Labels  # those, and the sure members of an earlier round's clusters
    groups: Groups
    drawn: Mask  # false for an item that is in a sample only to place its class
    shares_frame: Mask | None = None  # true for a box in an image that has other boxes
    held_out: Labels | None = None  # labels that the search may use, but that pin no item


class Partition(NamedTuple):
    clusters: Labels  # [n] the old classes come first
    used: int  # the number of clusters in use; any others stay empty
    even: bool  # whether the classes look equally large
    evidence: Evidence | None = None  # on which the new clusters were accepted


class Clustering:
    """Nothing is computed until it is asked for.

    Args:
        find_bursts: look for bursts that `items.groups` does not mark.
    """

    def __init__(
        self, items: ItemFeatures, *, find_bursts: bool, seed: int, rules: Rules | None = None
    ) -> None:
        self.items = items
        self.features = items.features
        self.known = int(self._search_labels.max()) + 1  # with an earlier round's clusters
        self._find_bursts = find_bursts
        self._seed = seed
        self.rules = rules or Rules()
        self._partitions: dict[int, Partition] = {}

    @property
    def can_count(self) -> bool:
        """False if there are labels, but no class has two. One cannot say what a class is."""
        return bool(not self.known or self._reference.any() or self._labelled.all())

    def count(self) -> int:
        """The number of classes, old and new together."""
        return self._estimated.used

    def partition(self, count: int) -> Partition:
        """Into `count` clusters at most. Those that nothing supports stay empty."""
        if count not in self._partitions:
            self._partitions[count] = self._partition(count)
        return self._partitions[count]

    def classifier(self, count: int) -> Discriminant:
        """`partition` as a linear classifier of `metric(features)`, for fresh images too."""
        clusters, _, even, _ = self.partition(count)
        points = self.metric(self.features)
        labels = self.items.pseudo_labels
        return fit_discriminant(points, clusters, labels, self.pools, count, even=even)

    def chance_real(self, clusters: Labels, count: int) -> Floats:
        """[count] that each cluster is a class of its own, and no part of an old one.

        For a new cluster, that is the evidence's `chance_new` for its members.
        """
        evidence = self.partition(count).evidence
        return np.ones(count) if evidence is None else self._chance_real(clusters, count, evidence)

    def kmeans(self, count: int) -> Labels:
        """Semi-supervised k-means, which uses every cluster."""
        pooled = unit(group_means(self.points, self.pools))
        return kmeans(pooled, count, labels=self.items.pseudo_labels, seed=self._seed).clusters

    # The space.

    @cached_property
    def groups(self) -> Groups:
        if not self._find_bursts:
            return self.items.groups
        return with_look_alikes(unit(self.features), self.items.groups, self.items.labels)

    @cached_property
    def pooled(self) -> bool:
        """Whether a group's items are of one class, and so are judged by their mean."""
        return show_one_thing(unit(self.features), self.groups, self.items.labels)

    @cached_property
    def pools(self) -> Groups:
        """Items that are judged as one share a number, from 0."""
        if not self.pooled:
            return np.arange(len(self.features))
        groups = self.groups
        if self.items.shares_frame is not None:  # they may be a boar beside a deer
            groups = np.where(self.items.shares_frame, -1 - np.arange(len(groups)), groups)
        keys = np.column_stack([groups, self.items.pseudo_labels])
        return np.unique(keys, axis=0, return_inverse=True)[1]

    @cached_property
    def metric(self) -> Affine:
        whitening = fit_whitening(self._reduction(self.features), self.groups, self.items.labels)
        return self._reduction.then(whitening.matrix)

    @cached_property
    def _reduction(self) -> Affine:
        return fit_reduction(self.features)

    @cached_property
    def points(self) -> Points:
        return unit(self.metric(self.features))

    # The search for new classes, in which a pool is one point.

    @cached_property
    def old_classes(self) -> Labels:
        """[n] each item's class, if there were no new ones."""
        start = self._scores.argmax(axis=1)[self.pools]
        labels = self.items.pseudo_labels
        return np.where(labels >= 0, labels, self._settled(start, self.known).clusters)

    @cached_property
    def search_points(self) -> Points:
        """[pools, D + C] the features beside the old classes' scores."""
        points = unit(group_means(self.points, self.pools))[self.first_items]
        return unit(np.hstack([points, self._scores - self._scores.mean(axis=0)]))

    @cached_property
    def evidence(self) -> Evidence:
        labels = self._search_labels
        classes = np.where(labels >= 0, labels, self.old_classes)[self.first_items]
        return gather_evidence(
            self.search_points, self._scores, classes, self._labelled, self._reference
        )

    def new_classes(self, evidence: Evidence) -> list[NewClass]:
        images = np.bincount(self.pools)
        return find_new_classes(self.search_points, images, evidence, self.rules, self._seed)

    def _chance_real(self, clusters: Labels, count: int, evidence: Evidence) -> Floats:
        in_pile = ~self._labelled
        members = clusters[self.first_items][in_pile]
        sizes = np.bincount(members, minlength=count)
        totals = sums(evidence.of_points[in_pile], members, count)
        chances = evidence.chance_new(totals, sizes.clip(1), self.rules.weights)
        chances[sizes == 0] = 0
        chances[: self.known] = 1
        return chances

    @cached_property
    def _can_search(self) -> bool:
        has_pile = not self._labelled.all() and np.ptp(self.features, axis=0).any()
        return bool(has_pile and self._reference.any())

    @cached_property
    def first_items(self) -> Indices:
        """[pools] the first item of each."""
        return np.unique(self.pools, return_index=True)[1]

    @cached_property
    def _search_labels(self) -> Labels:
        """Where labels are few, a held-out one may be all that shows some side of its class."""
        return self._with_held_out(self.items.pseudo_labels)

    def _with_held_out(self, labels: Labels) -> Labels:
        if self.items.held_out is None:
            return labels
        return np.where(self.items.held_out >= 0, self.items.held_out, labels)

    @cached_property
    def _scores(self) -> Floats:
        """[pools, C]"""
        reduced = self._reduction(self.features)
        scores = cross_fitted_scores(reduced, self._search_labels, self.groups, seed=self._seed)
        return group_means(scores, self.pools)[self.first_items]

    @cached_property
    def _labelled(self) -> Mask:
        """[pools]"""
        return self._search_labels[self.first_items] >= 0

    @cached_property
    def _reference(self) -> Mask:
        """[pools] those of classes that are labelled in two groups or more.

        An earlier round's sure members are only the cores of their classes, so they serve only
        where a person has labelled too little.
        """
        for labels in (self._with_held_out(self.items.labels), self._search_labels):
            pairs = np.unique(np.column_stack([labels, self.groups])[labels >= 0], axis=0)
            classes, groups = np.unique(pairs[:, 0], return_counts=True)
            reference = np.isin(labels[self.first_items], classes[groups > 1])
            if reference.any():
                break
        return reference

    # The partition.

    @cached_property
    def _estimated(self) -> Partition:
        if not self.known:
            # It errs high, since merging in review is easier than splitting.
            guess = round(math.sqrt(len(self.first_items) / 2))
            return self._filled(min(max(2, guess), MOST_CLUSTERS_WITHOUT_LABELS), even=True)
        found = self._found
        if found.used == self.known or not self._old_classes_are_even:
            return found
        count = self._sizes(found.used)[0].even_count
        new = count - self.known
        keeps_most = new >= (1 - COUNT_DOUBT) * (found.used - self.known)
        adds_few = count - found.used <= COUNT_DOUBT * count
        if keeps_most and adds_few and self._sizes(count)[0].unevenness(new) <= UNEVENNESS:
            return self._filled_with_new(count, even=True) or found
        return found

    def _partition(self, count: int) -> Partition:
        if not self.known or not self.can_count:
            return self._filled(count, even=not self.known)
        if count == self._estimated.used:
            return self._estimated
        if not self._can_search:
            return self._found
        new = count - self.known
        with_labelled, in_pile = self._sizes(count)
        can_fill = new > 0 and self._spares_old_classes(in_pile)
        tolerance = 2 * UNEVENNESS  # a person's count is evidence too

        all_are_even = can_fill and with_labelled.unevenness(new) <= tolerance
        if all_are_even and (filled := self._filled_with_new(count, even=True)):
            return filled
        if self._estimated.even and self._estimated.used < count:
            return self._estimated  # the count was a generous guess
        pile_is_even = can_fill and in_pile.unevenness(new) <= tolerance
        if pile_is_even and (filled := self._filled_with_new(count, even=False)):
            return filled
        return self._searched(promised=new)

    def _filled_with_new(self, count: int, *, even: bool) -> Partition | None:
        """None if too much of what the new clusters hold is of old classes.

        The pieces of one large old class can pass for several classes of the usual size. So if the
        old classes are still unequal once the search has taken new ones out of them, the new
        clusters must be as clear as the search's own.
        """
        filled = self._filled(count, even=even)
        evidence = self.evidence._replace(surplus=MOST_SURPLUS)  # the sizes say that some are new
        chances = self._chance_real(filled.clusters, count, evidence)
        members = filled.clusters[filled.clusters >= self.known]
        are_unequal = self._found.used > self.known and not self._old_classes_are_even
        least_chance = self.rules.least_chance if are_unequal else 1 / 2
        if chances[members].sum() <= least_chance * len(members):
            return None
        return filled._replace(evidence=evidence)

    def _spares_old_classes(self, in_pile: Sizes) -> bool:
        """Far too many clusters cut the old classes into pieces, which look equally large too.

        Half of an old class's items are more familiar than the median labelled one.
        """
        familiarity = self.evidence.of_points[self.pools, 0]
        is_familiar = familiarity > np.median(self.evidence.reference)
        in_the_pile = self.items.drawn & (self.items.pseudo_labels < 0)
        return bool(in_pile.old.sum() >= (is_familiar & in_the_pile).sum())

    @cached_property
    def _found(self) -> Partition:
        return self._searched()

    @cached_property
    def _old_classes_are_even(self) -> bool:
        """By the median, since some of them hold a new class that has not been found."""
        sizes = np.bincount(self._found.clusters[self.items.drawn], minlength=self.known)
        return bool(median_abs_deviation(np.log1p(sizes[: self.known])) <= UNEVENNESS)

    def _searched(self, promised: int | None = None) -> Partition:
        """`promised`: the number of new classes, if a person has given it."""
        if not self._can_search:
            return self._settled(self.old_classes, self.known)
        evidence = self.evidence if promised is None else self.evidence.promised()
        new_classes = self.new_classes(evidence)
        while True:
            settled = self._settled(self.seeded(new_classes), self.known + len(new_classes))
            # A false class draws in more of the old class that it was cut from, and looks old.
            chances = self._chance_real(settled.clusters, settled.used, evidence)[self.known :]
            kept = list(compress(new_classes, chances >= self.rules.least_chance))[:promised]
            if len(kept) == len(new_classes):
                return settled._replace(evidence=evidence)
            new_classes = kept

    def seeded(self, new_classes: list[NewClass]) -> Labels:
        """[n] the old classes, and these new ones."""
        clusters = self.old_classes[self.first_items]
        for number, new in enumerate(new_classes, start=self.known):
            clusters[new.members] = number
        return clusters[self.pools]

    def _filled(self, count: int, *, even: bool) -> Partition:
        return self._settled(self.kmeans(count), count, even=even)

    def _settled(self, start: Labels, count: int, *, even: bool = False) -> Partition:
        labels = self.items.pseudo_labels
        fit = fit_discriminant(self.points, start, labels, self.pools, count, even=even)
        return Partition(fit.clusters, count, even)

    def _sizes(self, count: int) -> tuple[Sizes, Sizes]:
        labels = self.items.pseudo_labels
        new = count - self.known
        return estimate_sizes(
            self.points, labels, self.items.drawn, old=self.known, new=new, seed=self._seed
        )
