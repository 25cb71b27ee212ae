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

    The inside is settled when the answers just below its weakest items were "belongs". The
    outside is settled when those just above its strongest items were "does not belong".

    Args:
        scores: [N] likeness to the class.
        answered: the items that a person has judged, and `belongs` the answer on each.
    """
    order = np.argsort(scores[answered], kind="stable")
    answer_scores = scores[answered][order]
    belongs = belongs[order]
    inside, outside = sides

    if len(inside):
        place = np.searchsorted(answer_scores, np.median(scores[inside[:WITNESSES]]))
        start = max(0, place - WITNESSES // 2)
        if belongs[start : start + WITNESSES].sum() >= WITNESSES - SLIPS:
            inside = inside[:0]
    if len(outside):
        place = np.searchsorted(answer_scores, np.median(scores[outside[:WITNESSES]]))
        if (~belongs[place : place + WITNESSES]).sum() >= WITNESSES - SLIPS:
            outside = outside[:0]
    return Edge(inside, outside)
