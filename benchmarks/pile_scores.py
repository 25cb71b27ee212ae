"""How well a pile was sorted. Only this reads the truth."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from newkind.features.vectors import Indices, Labels

FOUND_F1 = 0.5
CANDIDATES, LEAST_IMAGES, PURITY = 30, 5, 0.7


def score_pile(
    truth: Labels, clusters: Labels, old: int, candidates: Sequence[Indices] = ()
) -> dict[str, float]:
    """Classes and clusters below `old` are the old ones. `candidates` index the pile.

    A new class is *shown* if a new cluster, or one of the first 30 candidates, has 5 images and 70%
    are of it. A new cluster is *false* if most of its images are of old classes.
    """
    counts = _counts(truth, clusters, old)
    rows, columns = linear_sum_assignment(counts, maximize=True)

    new_clusters = [row for row in counts[old:] if row.any()]
    sets = new_clusters + [np.bincount(truth[items]) for items in candidates[:CANDIDATES]]
    pure = [one for one in sets if one.sum() >= LEAST_IMAGES and one.max() >= PURITY * one.sum()]
    return {
        "all": 100 * counts[rows, columns].sum() / len(truth),
        "new": int(counts[:, old:].any(axis=0).sum()),
        "made": len(new_clusters),
        "found": int((found_classes(truth, clusters) >= old).sum()),
        "shown": len({one.argmax() for one in pure if one.argmax() >= old}),
        "false": sum(row[:old].sum() > row.sum() / 2 for row in new_clusters),
    }


def found_classes(truth: Labels, clusters: Labels) -> Labels:
    """Those for which the cluster that one Hungarian match gives them has an F1 of 0.5."""
    counts = _counts(truth, clusters)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    sizes = counts.sum(axis=1)[rows] + counts.sum(axis=0)[columns]
    f1 = 2 * counts[rows, columns] / sizes.clip(1)
    return columns[f1 >= FOUND_F1]


def _counts(truth: Labels, clusters: Labels, least: int = 0) -> np.ndarray:
    """[clusters, classes] with `least` of each, at least."""
    counts = np.zeros((max(clusters.max() + 1, least), max(truth.max() + 1, least)))
    np.add.at(counts, (clusters, truth), 1)
    return counts
