"""Linear discriminant analysis, fitted by EM on labelled and unlabelled images together.

A few labels cannot say in which directions a class varies, but the pile can. Unlike k-means, a
metric that has learnt those directions leaves a large class whole.
"""

from typing import NamedTuple

import numpy as np

from newkind.features.vectors import Affine, group_means, sums, unit
from newkind.features.whitening import whitening_matrix

ROUNDS = 5
TEMPERATURE, SINKHORN_STEPS = 0.05, 30


class Discriminant(NamedTuple):
    projection: Affine  # to the metric, where an image goes to the prototype at the least angle
    prototypes: np.ndarray  # [K, E] unit length; zero for a cluster with no image
    clusters: np.ndarray  # [n]


def fit_discriminant(
    points: np.ndarray,
    clusters: np.ndarray,
    labels: np.ndarray,
    pools: np.ndarray,
    count: int,
    shrink: float,
    *,
    even: bool = False,
) -> Discriminant:
    """Improve on `clusters`. Labelled points stay in their class; those of a pool move together.

    If the classes are known to be `even`, the clusters that it is fitted to are kept so.
    """
    mean = points.mean(axis=0)
    for _ in range(ROUNDS):
        clusters = np.where(labels >= 0, labels, clusters)
        residuals = points - group_means(points, clusters)
        projection = Affine(mean, whitening_matrix(residuals.T @ residuals, shrinkage=shrink))
        embeddings = unit(projection(points))
        prototypes = unit(sums(embeddings, clusters, count))
        used = np.unique(clusters)
        scores = group_means(embeddings, pools) @ prototypes[used].T
        nearest = clusters = used[scores.argmax(axis=1)]
        if even and (labels < 0).any():
            given = np.bincount(labels[labels >= 0], minlength=count)[used]
            room = np.maximum(len(points) / len(used) - given, 1)
            clusters = used[(scores + _handicaps(scores[labels < 0], room)).argmax(axis=1)]
    return Discriminant(projection, prototypes, nearest)


def _handicaps(scores: np.ndarray, room: np.ndarray) -> np.ndarray:
    """[K] what to add to the scores [n, K] for clusters in these proportions (Sinkhorn-Knopp)."""
    odds = np.exp((scores - scores.max(axis=1, keepdims=True)) / TEMPERATURE)
    sizes, factors = (room * len(scores) / room.sum()).astype(odds.dtype), np.ones_like(odds[0])
    for _ in range(SINKHORN_STEPS):
        factors = sizes / (1 / (odds @ factors) @ odds)
    return TEMPERATURE * np.log(factors)
