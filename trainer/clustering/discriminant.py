"""Linear discriminant analysis, fitted by EM on labelled and unlabelled images together.

A few labels cannot say in which directions a class varies, but the pile can. Unlike k-means, a
metric that has learnt those directions leaves a large class whole.
"""

from typing import NamedTuple

import numpy as np

from newkind.runs.geometry import Affine, flattening, group_means, sums, unit

ROUNDS = 5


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
) -> Discriminant:
    """Improve on `clusters`. Labelled points stay in their class; those of a pool move together."""
    mean = points.mean(axis=0)
    for _ in range(ROUNDS):
        clusters = np.where(labels >= 0, labels, clusters)
        residuals = points - group_means(points, clusters)
        projection = Affine(mean, flattening(residuals.T @ residuals, shrink))
        embeddings = unit(projection(points))
        prototypes = unit(sums(embeddings, clusters, count))
        scores = group_means(embeddings, pools) @ prototypes.T
        clusters = np.where(prototypes.any(axis=1), scores, -np.inf).argmax(axis=1)
    return Discriminant(projection, prototypes, clusters)
