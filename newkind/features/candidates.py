"""Candidates: small, tight sets of images that may be classes too rare to earn a cluster.

Showing a rare class is far easier than sorting it: a person needs only a handful of its images.
"""

import numpy as np

from newkind.features.live_candidates import (
    Neighbourhoods,
    find_neighbourhoods,
    rank_neighbourhoods,
)
from newkind.features.novelty import cross_fitted_scores
from newkind.features.vectors import Groups, Indices, Labels, Points, group_means, unit

CANDIDATES = 50
IMAGES = 5  # in a candidate, at least. One burst may fill it, since a rare class may have no other


def rank_candidates(
    points: Points, labels: Labels, groups: Groups, clusters: Labels | None = None
) -> list[Indices]:
    """Indices of unlabelled points, likeliest candidate first. No point is in two.

    A group counts as one image, so the likeness of a burst's frames earns it nothing.

    Args:
        points: [n, D] embeddings.
        clusters: [n] each point's predicted class. No candidate repeats a new cluster.
    """
    pile = np.flatnonzero(labels < 0)
    _, first, members = np.unique(groups[pile], return_index=True, return_inverse=True)
    seeds = pile[first]
    size = max(1, round(IMAGES * len(seeds) / max(1, len(pile))))
    if len(seeds) < max(2, size):
        return []
    centred = points - points.mean(axis=0)
    pooled = unit(group_means(centred, groups))

    claims = np.zeros(len(points), np.float32)
    is_example = labels >= 0
    if is_example.any():
        scores = cross_fitted_scores(centred, labels, groups, seed=0)
        claims = group_means(scores, groups).max(axis=1)
    if clusters is not None and is_example.any():
        is_example |= _in_core(pooled, clusters) & ~np.isin(clusters, labels)

    if size > 1:
        neighbourhoods = find_neighbourhoods(pooled[seeds], size)
    else:
        alone = np.arange(len(seeds))[:, None]
        neighbourhoods = Neighbourhoods(alone, pooled[seeds], tightness=np.zeros(len(seeds)))
    images = np.bincount(members)[neighbourhoods.members].sum(axis=1)
    chosen = rank_neighbourhoods(
        neighbourhoods,
        examples=pooled[is_example],
        claims=claims[seeds],
        dismissed=pooled[:0],
        free=~is_example[seeds] & (images >= IMAGES),
        count=CANDIDATES,
    )
    return [pile[np.isin(members, neighbourhood)] for neighbourhood in chosen]


def _in_core(points: Points, clusters: Labels) -> np.ndarray:
    """[n] whether a point is more typical of its cluster than the mean point is."""
    typicality = (points * group_means(points, clusters)).sum(axis=1, keepdims=True)
    return (typicality >= group_means(typicality, clusters))[:, 0]
