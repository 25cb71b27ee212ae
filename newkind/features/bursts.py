"""What the features say about groups: whether each shows one thing, and where bursts hide."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from newkind.features.neighbours import knn_within
from newkind.features.vectors import Floats, Indices, Mask, Points, sums, unit

NEIGHBOURS = 12
CLOSER = 0.75  # a look-alike is within this share of the distance to the last of those
UNLIKE = 0.2  # frames of one thing are hardly ever at a lower cosine than this
CLEAR_LEAD = 0.5  # of the usual lead that an image's best class has over the next


def shares_frame(frames: Indices) -> Mask:
    """[n] whether an item is a box in an image that has other boxes.

    Args:
        frames: [n] equal for the boxes of one image file, and otherwise -1.
    """
    numbers, boxes = np.unique(frames[frames >= 0], return_counts=True)
    return np.isin(frames, numbers[boxes > 1])


def clearly_differs(own: Points, others: Points, scores: Callable[[Points], Floats]) -> Mask:
    """[n] whether an item shows something else than the mean of its group's `others`.

    A poor frame is unsure of its class, and gains from its burst. Another animal is sure of
    another class, or looks nothing like the rest.
    """
    unlike = (own * unit(others)).sum(axis=1) < UNLIKE
    own_scores = scores(own)
    if not len(own) or own_scores.shape[1] < 2:
        return unlike
    second, best = np.partition(own_scores, -2, axis=1)[:, -2:].T
    class_of_others = scores(others).argmax(axis=1)
    lead = best - own_scores[np.arange(len(own)), class_of_others]
    return unlike | (lead > CLEAR_LEAD * np.median(best - second))


def show_one_thing(points: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> bool:
    """Whether groups are tighter than classes, as bursts are and the tiles of a slide are not.

    Args:
        points: [n, D] centred, then brought to unit length.
    """
    known = labels >= 0
    _, one_each = np.unique(groups[known], return_index=True)
    of_a_class = _likeness(points[known][one_each], labels[known][one_each])
    return _likeness(points, groups) > (of_a_class or 0.5)


def with_look_alikes(points: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Join images that stand out as nearly the same, in a pile that is made of unmarked bursts.

    A tiny class stands out in the same way. But bursts are labelled whole or not at all, and a
    pile of them has most of its images in one.
    """
    count = len(points)
    near = knn_within(points, NEIGHBOURS).indices
    distances = 1 - np.stack([(points * points[column]).sum(axis=1) for column in near.T], axis=1)
    reach = distances[:, -1]
    rows, places = np.nonzero(distances < CLOSER * np.minimum(reach[:, None], reach[near]))
    others = near[rows, places]
    with_a_label = (labels[rows] >= 0) | (labels[others] >= 0)
    unlike = (labels[rows] != labels[others]).sum()
    if 2 * len(np.unique(rows)) < count or 2 * unlike >= with_a_label.sum():
        return groups
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    edges = (np.concatenate([rows, np.arange(count)]), np.concatenate([others, first[members]]))
    graph = csr_array((np.ones(len(edges[0])), edges), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _likeness(points: np.ndarray, groups: np.ndarray) -> float:
    """The mean cosine of two members of a group; 0 if no group has two."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if not (several := sizes > 1).any():
        return 0.0
    pairs = np.square(sums(points, members)).sum(axis=1) - sizes
    return float((pairs[several] / (sizes[several] - 1)).sum() / sizes[several].sum())
