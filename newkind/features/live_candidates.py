"""Candidates that are ranked again whenever a label is added or a candidate is dismissed.

Finding the neighbourhoods is the slow part, and is done once. `candidates.py` ranks them once only,
for the file that a run writes.
"""

from typing import NamedTuple

import numpy as np

from newkind.features.neighbours import knn, knn_within
from newkind.features.vectors import Floats, Indices, Mask, Points

NEAREST_EXAMPLES = 3
CLAIM_WEIGHT = 0.6  # of the classifier's best score, against the nearness of the examples
REACH = 1.5  # times an example's, so that a candidate stands for its whole class


class Neighbourhoods(NamedTuple):
    """One for each point."""

    members: Indices  # [n, size] the point, then its nearest neighbours
    centres: Points  # [n, D] their mean, which is shorter the more they differ
    tightness: Floats  # [n] the mean cosine of two members


def find_neighbourhoods(points: Points, size: int) -> Neighbourhoods:
    """`size` is 2 or more, and no more than the number of unit `points`."""
    members = np.column_stack([np.arange(len(points)), knn_within(points, size - 1).indices])
    centres = points[members].mean(axis=1)
    tightness = (size * np.square(centres).sum(axis=1) - 1) / (size - 1)
    return Neighbourhoods(members, centres, tightness)


def rank_neighbourhoods(
    neighbourhoods: Neighbourhoods,
    *,
    examples: Points,
    claims: Floats,
    dismissed: Points,
    free: Mask,
    count: int,
) -> list[Indices]:
    """The members of the neighbourhoods that are tight, yet far from all that is known.

    Each chosen one counts as known, so that the next comes from another class.

    Args:
        examples: [m, D] of the known classes.
        claims: [n] a classifier's best score for each point.
        dismissed: [j, D] the centres of candidates that were no new class.
        free: [n] the points that a candidate may hold. None is in two.
    """
    members, centres, tightness = neighbourhoods
    merit = tightness - CLAIM_WEIGHT * claims[members].mean(axis=1)
    explained = (REACH * centres @ dismissed.T).max(axis=1, initial=-1)
    if len(examples):
        nearness = knn(centres, examples, NEAREST_EXAMPLES).similarities.mean(axis=1)
        explained = np.maximum(explained, nearness)

    free = free.copy()
    chosen: list[Indices] = []
    while len(chosen) < count:
        available = free[members].all(axis=1)
        if not available.any():
            break
        best = np.where(available, merit - explained, -np.inf).argmax()
        chosen.append(members[best])
        free[members[best]] = False
        explained = np.maximum(explained, REACH * centres @ centres[best])
    return chosen
