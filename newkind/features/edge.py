"""Where a class ends, among items that are ordered by their likeness to its labelled members.

MorphoCluster (Schröder et al., 2020) grows a class in one fixed order, and stops at the first wrong
image. Here the order is worked out again after every answer, and the edge is found when the answers
on both sides of it agree with the predictions.
"""

from typing import NamedTuple

import numpy as np

from newkind.features.neighbours import knn
from newkind.features.self_training import thinned
from newkind.features.vectors import Floats, Indices, Mask, Points

NEIGHBOURS = 3
MEMBERS = 300  # at most, that likeness is measured against
WITNESSES = 10  # the nearest answers in the order, which judge a place in it
BELOW = 3  # of those are less like the class than the place is
SLIPS = 1  # of those may disagree, since people err


class Edge(NamedTuple):
    """Items to ask about, the nearest to the edge first. A side that is settled is empty."""

    inside: Indices
    outside: Indices


def likeness(points: Points, members: Indices) -> Floats:
    """[N] the mean cosine to the nearest members. A member is compared with the others."""
    members = thinned(members, MEMBERS)
    if len(members) == 1:
        return points @ points[members[0]]
    count = min(NEIGHBOURS, len(members) - 1)
    near = knn(points, points[members], count, groups=(np.arange(len(points)), members))
    return near.similarities.mean(axis=1)


def open_edge(scores: Floats, sides: Edge, answered: Indices, belongs: Mask) -> Edge:
    """`sides`, without a side on which the answers so far leave nothing to ask.

    The inside is settled when the answers around its weakest items were "belongs". The outside
    is settled when those around its strongest items were "does not belong".

    Args:
        scores: [N] likeness to the class.
        answered: the items that a person has judged, and `belongs` the answer on each.
    """
    order = np.argsort(scores[answered], kind="stable")
    answer_scores = scores[answered][order]
    belongs = belongs[order]
    inside, outside = sides

    if len(inside):
        around = _around(answer_scores, float(np.median(scores[inside[:WITNESSES]])))
        if belongs[around].sum() >= WITNESSES - SLIPS:
            inside = inside[:0]
    if len(outside):
        around = _around(answer_scores, float(np.median(scores[outside[:WITNESSES]])))
        if (~belongs[around]).sum() >= WITNESSES - SLIPS:
            outside = outside[:0]
    return Edge(inside, outside)


def _around(answer_scores: Floats, score: float) -> slice:
    """The WITNESSES answers around a place in the order, or the first or last if it is near one."""
    place = int(np.searchsorted(answer_scores, score))
    start = max(0, min(place - BELOW, len(answer_scores) - WITNESSES))
    return slice(start, start + WITNESSES)
