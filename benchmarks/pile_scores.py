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

    A new class is *found* if the cluster that one Hungarian match gives it has an F1 of 0.5. It is
    *shown* if a new cluster, or one of the first 30 candidates, has 5 images and 70% are of it.
    A new cluster is *false* if most of its images are of old classes.
    """
    counts = np.zeros((max(clusters.max() + 1, old), max(truth.max() + 1, old)))
    np.add.at(counts, (clusters, truth), 1)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    sizes = counts.sum(axis=1)[rows] + counts.sum(axis=0)[columns]
    f1 = 2 * counts[rows, columns] / sizes.clip(1)

    new_clusters = [row for row in counts[old:] if row.any()]
    sets = new_clusters + [np.bincount(truth[items]) for items in candidates[:CANDIDATES]]
    pure = [one for one in sets if one.sum() >= LEAST_IMAGES and one.max() >= PURITY * one.sum()]
    return {
        "all": 100 * counts[rows, columns].sum() / len(truth),
        "new": int(counts[:, old:].any(axis=0).sum()),
        "made": len(new_clusters),
        "found": int(((f1 >= FOUND_F1) & (columns >= old)).sum()),
        "shown": len({one.argmax() for one in pure if one.argmax() >= old}),
        "false": sum(row[:old].sum() > row.sum() / 2 for row in new_clusters),
    }
