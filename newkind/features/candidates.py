"""Candidates: small, tight sets of images that may be classes too rare to earn a cluster.

Showing a rare class is far easier than sorting it: a person needs only a handful of its images.
"""

import numpy as np

from newkind.features.neighbours import knn, knn_within
from newkind.features.ridge import ridge_scores
from newkind.features.vectors import group_means, unit
from newkind.features.whitening import fit_whitening

CANDIDATES = 50
IMAGES = 6  # in a candidate. One burst may fill it, since a rare class may have no other
NEAREST_LABELS = 3
CLASSIFIER = 0.3  # the weight of a linear classifier's best score, against the labels' nearness
REACH = 1.5  # times a labelled image's, so that a chosen candidate stands for its whole class


def rank_candidates(
    points: np.ndarray, labels: np.ndarray, groups: np.ndarray, count: int = CANDIDATES
) -> list[np.ndarray]:
    """Indices of unlabelled points, likeliest candidate first. No point is in two.

    Each image proposes its neighbourhood. That scores by how much closer its members are to each
    other than to labelled images, and by how little a classifier claims them. A chosen one then
    counts as labelled, so that the next comes from another class. A group counts as one image.
    """
    pile, known = np.flatnonzero(labels < 0), labels >= 0
    _, first, members = np.unique(groups[pile], return_index=True, return_inverse=True)
    size = max(1, round(IMAGES * len(first) / max(1, len(pile))))
    if len(first) < max(2, size):
        return []
    white = unit(fit_whitening(points, groups, labels)(points))
    units = unit(group_means(white, groups))[pile[first]]
    balls = np.column_stack([np.arange(len(units)), knn_within(units, size - 1).indices])
    centres = units[balls].mean(axis=1)
    merit = (size * np.square(centres).sum(axis=1) - 1) / max(1, size - 1)  # a pair's mean cosine
    explained = np.zeros(len(units))
    if known.any():
        explained = knn(centres, white[known], NEAREST_LABELS).similarities.mean(axis=1)
        claims = group_means(ridge_scores(points, labels), groups)[pile[first]]
        merit -= CLASSIFIER * np.mean([claims[column] for column in balls.T], axis=0).max(axis=1)

    chosen: list[np.ndarray] = []
    taken = np.zeros(len(units), bool)
    while len(chosen) < count and (free := ~taken[balls].any(axis=1)).any():
        ball = np.where(free, merit - explained, -np.inf).argmax()
        taken[balls[ball]] = True
        explained = np.maximum(explained, REACH * centres @ centres[ball])
        chosen.append(pile[np.isin(members, balls[ball])])
    return chosen
