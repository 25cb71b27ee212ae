"""Clusters for small classes that lie inside a large one, where the census cannot see them."""

import math

import numpy as np

from newkind.runs.geometry import sums
from newkind.trainer.clustering.count import LEAK

GROWTH_ROUNDS = 6


def promote(
    points: np.ndarray,
    clusters: np.ndarray,
    candidates: list[np.ndarray],
    *,
    labels: np.ndarray,
    hints: np.ndarray,
    pools: np.ndarray,
    count: int,
    most: int,
) -> tuple[np.ndarray, int]:
    """Grow each candidate, and keep it if it lacks the labels that old images would have.

    Args:
        points: [n, D] unit length, in a metric that was not fitted to the labels.
        clusters: [n], below `count`. Promoted candidates take the next numbers, up to `most`.

    Returns:
        The clusters and their count.
    """
    clusters, known = np.where(hints >= 0, hints, clusters), hints.max() + 1
    counted = np.zeros(len(points), bool)  # one image of each pool
    counted[np.unique(pools, return_index=True)[1]] = True
    labelled = counted & (labels >= 0)
    for candidate in candidates:
        if count >= most or (clusters[candidate] >= known).mean() > 0.5:
            continue
        members = _grown(points, clusters, candidate)
        # The candidate itself was chosen for having no label, so it is no evidence.
        witnesses = members & counted & ~np.isin(np.arange(len(points)), candidate)
        rates = np.bincount(clusters, labelled) / np.bincount(clusters, counted).clip(1)
        expected, found = rates[clusters[witnesses]].sum(), labelled[witnesses].sum()
        evidence = found * math.log(LEAK) + (1 - LEAK) * expected  # Poisson, new against old
        if evidence > math.log(max(len(candidates), 2)):  # the best of so many gets this by chance
            clusters[members & (hints < 0)] = count
            count += 1
    return clusters, count


def _grown(points: np.ndarray, clusters: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """[n] booleans: the images, labelled or not, that are nearest to the seed's own centre.

    An image has no say in the centre that it is compared with. Otherwise any set would hold itself
    together.
    """
    members, new = np.isin(np.arange(len(points)), seed), clusters.max() + 1
    for _ in range(GROWTH_ROUNDS):
        now = np.where(members, new, clusters)
        totals, own = sums(points, now, new + 1), np.eye(new + 1, dtype=np.float32)[now]
        products = points @ totals.T
        squares = np.square(totals).sum(axis=1) + own * (1 - 2 * products)
        members = ((products - own) / np.sqrt(squares.clip(1e-6))).argmax(axis=1) == new
    return members
