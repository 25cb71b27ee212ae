"""k-means on the unit sphere, in which labelled points stay in their class (Vaze et al., 2022)."""

import math
from typing import NamedTuple

import numpy as np

from newkind.features.neighbours import knn
from newkind.features.vectors import Floats, Labels, Points, sums, unit

STARTS = 4
MAX_ITERATIONS = 50
TOLERANCE = 1e-4  # stop once an iteration removes less than this share of the cost
MANY_CENTRES = 1000  # to seed. With more, starts hardly differ, and a cheaper seeding is used
SEEDING_NEIGHBOURS = 32  # by which that seeding judges a possible centre


class KMeans(NamedTuple):
    centres: Floats  # [K, D] unit length
    clusters: Labels  # [n]
    fit: float  # the sum of every point's cosine to its centre


def kmeans(
    points: Points, count: int, *, seed: int, labels: Labels | None = None, starts: int = STARTS
) -> KMeans:
    """Sort unit `points` into `count` clusters. A point with label c stays in cluster c.

    A centre starts at the mean of its labelled points or, if it has none, by greedy k-means++.
    The best of `starts` runs is kept.
    """
    if labels is None:
        labels = np.full(len(points), -1)
    labelled = labels >= 0
    label_sums = sums(points[labelled], labels[labelled], count)
    pile = points[~labelled]

    to_seed = int((~label_sums.any(axis=1)).sum())
    if not 0 < to_seed <= MANY_CENTRES:
        starts = 1
    random = np.random.default_rng(seed)
    runs = []
    for _ in range(starts):
        centres = _seed(pile if len(pile) else points, unit(label_sums), random)
        runs.append(lloyd(pile, centres, label_sums))
    best = max(runs, key=lambda run: run.fit)

    clusters = labels.astype(np.int64)
    clusters[~labelled] = best.clusters
    return best._replace(clusters=clusters)


def lloyd(points: Points, centres: Floats, label_sums: Floats | None = None) -> KMeans:
    """Refine `centres`. `label_sums` [K, D] adds labelled points, which never move."""
    if label_sums is None:
        label_sums = np.zeros_like(centres)
    best_possible = len(points) + float(np.linalg.norm(label_sums, axis=1).sum())
    fit = -math.inf
    for _ in range(MAX_ITERATIONS):
        totals = label_sums + sums(points, _nearest_centre(points, centres), len(centres))
        lengths = np.linalg.norm(totals, axis=1, keepdims=True)
        centres = np.where(lengths > 0, unit(totals), centres)  # an empty cluster stays put
        previous_fit = fit
        fit = float(lengths.sum(dtype=float))
        if fit - previous_fit <= TOLERANCE * abs(best_possible - fit):
            break
    return KMeans(centres, _nearest_centre(points, centres), fit)


def _seed(points: Points, given: Floats, random: np.random.Generator) -> Floats:
    """Fill the zero rows of `given` [K, D] by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    centres = given.copy()
    placed = centres.any(axis=1)
    cost = np.full(len(points), 2.0)
    if placed.any():
        cost = 1.0 - knn(points, centres[placed], 1).similarities[:, 0]
    empty = np.flatnonzero(~placed)
    near = knn(points, points, SEEDING_NEIGHBOURS) if len(empty) > MANY_CENTRES else None
    tries = 2 + 2 * int(math.log(len(centres)))
    for row in empty:
        odds = cost.astype(float).clip(1e-12)  # when every point is a centre already, any will do
        drawn = random.choice(len(points), tries, p=odds / odds.sum())
        if near is not None:  # only the most promising one is compared with every point
            savings = cost[near.indices[drawn]] - (1 - near.similarities[drawn])
            drawn = drawn[[savings.clip(0).sum(axis=1).argmax()]]
        costs = np.minimum(cost, 1 - points[drawn] @ points.T)
        best = costs.sum(axis=1).argmin()
        centres[row] = points[drawn[best]]
        cost = costs[best]
    return centres


def _nearest_centre(points: Points, centres: Floats) -> Labels:
    return knn(points, centres, 1).indices[:, 0]
