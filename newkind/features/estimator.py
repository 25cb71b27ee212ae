"""`CategoryDiscovery`: the quick look's method as a scikit-learn estimator."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from newkind.features.bursts import clearly_differs
from newkind.features.candidates import rank_candidates
from newkind.features.clustering import Clustering, ItemFeatures
from newkind.features.vectors import (
    Affine,
    Floats,
    Groups,
    Indices,
    Labels,
    Points,
    column_scales,
    group_means,
    rank_within,
    sums,
    unit,
)

SAMPLE = 20_000  # rows that the classes are found in; all rows are then assigned
SAMPLE_A_CLASS = 20  # labelled rows of each class that join them
BLOCK_ROWS = 8192


class CategoryDiscovery(BaseEstimator):
    """Sort embeddings into the labelled classes and newly discovered ones.

    Args:
        n_classes: old and new together, at most. None estimates it.
        random_state: of everything random.

    Attributes:
        labels_: [n] each row's class. New classes get the integers after the highest label.
        candidates_: arrays of row numbers that may be further classes, the likeliest first.
        classes_: the old classes, then the new ones.
    """

    def __init__(self, n_classes: int | None = None, random_state: Any = 0) -> None:
        self.n_classes = n_classes
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """
        Args:
            X: [n, D] embeddings.
            y: [n] integer labels; -1 for an unlabelled row. None if no row has one.
            groups: [n] equal for rows that are one piece of evidence, such as a burst's frames.
        """
        points = validate_data(self, X, dtype=np.float32, ensure_min_samples=2)
        old_classes, labels = _numbered_labels(y, len(points))
        group_numbers = np.arange(len(points))
        if groups is not None:
            group_numbers = np.unique(column_or_1d(groups), return_inverse=True)[1]
        check_consistent_length(points, labels, group_numbers)

        seed = int(check_random_state(self.random_state).randint(2**31))
        rows, drawn = _sample(labels, group_numbers, seed)
        mean = points[rows].mean(axis=0)
        scales = column_scales(points[rows])
        features = (points[rows] - mean) * scales
        pile = ItemFeatures(features, labels[rows], labels[rows], group_numbers[rows], drawn)
        clustering = Clustering(pile, find_bursts=False, seed=seed)
        count = self._count(clustering, len(rows))
        fit = clustering.classifier(count)

        metric = Affine(mean, scales[:, None] * clustering.metric.matrix)
        self._projection = metric.then(fit.projection.matrix)
        self._means = fit.means
        self._biases = fit.biases
        first_new = old_classes.max(initial=-1) + 1
        self.classes_ = np.append(old_classes, first_new + np.arange(count - len(old_classes)))

        embeddings = self._embed(points)
        judged = self._pooled(embeddings, group_numbers) if clustering.pooled else embeddings
        clusters = np.where(labels >= 0, labels, self._best(judged))
        self.labels_ = self.classes_[clusters]
        candidates = rank_candidates(clustering.points, pile.labels, pile.groups, clusters[rows])
        self.candidates_ = [rows[members] for members in candidates]
        return self

    def predict(self, X: ArrayLike) -> Labels:
        """[n] the class of each row, old or new."""
        check_is_fitted(self)
        points = validate_data(self, X, dtype=np.float32, reset=False)
        return self.classes_[self._best(self._embed(points))]

    def fit_predict(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Labels:
        return self.fit(X, y, groups).labels_

    def _count(self, clustering: Clustering, rows: int) -> int:
        if self.n_classes is None:
            if not clustering.can_count:
                raise ValueError(
                    "The number of classes cannot be estimated when no class has two labelled "
                    "rows, from two groups if there are any. Label more, or give n_classes."
                )
            return clustering.count()
        least = max(clustering.known, 1)
        if not isinstance(self.n_classes, Integral) or not least <= self.n_classes <= rows:
            raise ValueError(
                f"n_classes is {self.n_classes!r}. It counts old and new classes together: give a "
                f"whole number from {least} to {rows}, or None to have it estimated."
            )
        return int(self.n_classes)

    def _embed(self, points: Points) -> Points:
        return np.concatenate([unit(self._projection(block)) for block in _blocks(points)])

    def _pooled(self, embeddings: Points, groups: Groups) -> Points:
        """Each row's group's mean. A row that clearly differs from its group stays as it is."""
        sizes = np.bincount(groups)[groups]
        members = np.flatnonzero(sizes > 1)
        own = embeddings[members]
        totals = sums(embeddings, groups)[groups[members]]
        others = (totals - own) / (sizes[members, None] - 1)
        strays = members[clearly_differs(own, others, self._scores)]
        pools = groups.copy()
        pools[strays] = -1 - strays
        return group_means(embeddings, pools)

    def _scores(self, embeddings: Points) -> Floats:
        return embeddings @ self._means.T + self._biases

    def _best(self, embeddings: Points) -> Labels:
        return np.concatenate([self._scores(block).argmax(axis=1) for block in _blocks(embeddings)])


def _numbered_labels(y: ArrayLike | None, rows: int) -> tuple[Labels, Labels]:
    """The old classes, and each row's place among them or -1."""
    if y is None:
        return np.empty(0, int), np.full(rows, -1)
    given = column_or_1d(y, warn=True)
    if given.dtype.kind not in "iuf" or (given != np.round(given)).any() or (given < -1).any():
        raise ValueError(
            "Unknown label type: y must hold whole numbers from 0, and -1 for an unlabelled row. "
            "For names, use pandas.factorize, which gives -1 for a missing one."
        )
    classes = np.unique(given[given >= 0]).astype(int)
    return classes, np.where(given >= 0, np.searchsorted(classes, given), -1)


def _sample(labels: Labels, groups: Groups, seed: int) -> tuple[Indices, np.ndarray]:
    """Rows of whole groups, and some of each class; and whether each was drawn at random."""
    order = np.random.default_rng(seed).permutation(groups.max() + 1)
    shuffled = np.argsort(order[groups], kind="stable")
    drawn = shuffled[:SAMPLE]
    rows = np.union1d(drawn, shuffled[rank_within(labels[shuffled]) < SAMPLE_A_CLASS])
    return rows, np.isin(rows, drawn)


def _blocks(points: Points) -> list[Points]:
    return np.split(points, range(BLOCK_ROWS, len(points), BLOCK_ROWS))
