"""Linear discriminant analysis, fitted by EM on labelled and unlabelled images together.

A few labels cannot say in which directions a class varies, or how common it is, but the pile can.
Each class is a Gaussian with its own mean and size, and all share one covariance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from newkind.features.vectors import (
    Affine,
    Floats,
    Groups,
    Labels,
    Points,
    group_means,
    one_hot,
    unit,
)
from newkind.features.whitening import SHRINKAGE, whitening_matrix

ROUNDS = 5
EVEN_ROUNDS = 15  # equal sizes keep the means from drifting, so more rounds only help
LABEL_WEIGHT = 3  # against 1 for a point of the pile, which may be of a class that was missed
TEMPERATURE = 0.04  # turns the scores into confidence, until held-out images say otherwise
SINKHORN_STEPS = 30
NO_CLASS = -2.0  # the bias of an empty cluster; every other score is higher


class Discriminant(NamedTuple):
    """An embedding is `unit(projection(point))`, and its scores `embedding @ means.T + biases`."""

    projection: Affine
    means: Floats  # [K, E] zero for an empty cluster
    biases: Floats  # [K]
    clusters: Labels  # [n] each point's best score


def fit_discriminant(
    points: Points,
    clusters: Labels,
    labels: Labels,
    pools: Groups,
    count: int,
    *,
    even: bool = False,
) -> Discriminant:
    """Improve on `clusters`. Labelled points stay in their class, and a pool moves as one.

    Args:
        even: keep the clusters equally large.
    """
    labelled = labels >= 0
    used, start = np.unique(np.where(labelled, labels, clusters), return_inverse=True)
    memberships = one_hot(start, len(used))
    fixed = memberships[labelled]
    mean = points.mean(axis=0)
    centred = points - mean
    weights = np.where(labelled, LABEL_WEIGHT, 1).astype(np.float32)[:, None]
    total_scatter = (centred * weights).T @ centred

    for _ in range(EVEN_ROUNDS if even else ROUNDS):
        sizes = memberships.sum(axis=0) + 1e-6
        weighted = memberships * weights
        masses = weighted.sum(axis=0) + 1e-6
        centres = weighted.T @ centred / masses[:, None]
        scatter = total_scatter - (centres.T * masses) @ centres
        projection = Affine(mean, whitening_matrix(scatter, shrinkage=SHRINKAGE))
        embeddings = unit(projection(points))

        means = weighted.T @ embeddings / masses[:, None]
        squared_lengths = np.square(means).sum(axis=1)
        variance = max(1 - np.average(squared_lengths, weights=masses), 1e-3) / means.shape[1]
        biases = variance * np.log(sizes / sizes.max()) - squared_lengths / 2
        scores = group_means(embeddings, pools) @ means.T + biases

        memberships = softmax(scores / variance, axis=1)
        if even and not labelled.all():
            room = np.maximum(len(points) / len(used) - fixed.sum(axis=0), 1)
            memberships[~labelled] = _balanced(scores[~labelled], room)
        memberships[labelled] = fixed

    all_means = np.zeros((count, means.shape[1]), np.float32)
    all_biases = np.full(count, NO_CLASS, np.float32)
    all_means[used] = means
    all_biases[used] = biases
    return Discriminant(projection, all_means, all_biases, used[scores.argmax(axis=1)])


def _balanced(scores: Floats, room: Floats) -> Floats:
    """[n, K] memberships that fill the clusters in the proportions of `room` (Sinkhorn-Knopp)."""
    odds = np.exp((scores - scores.max(axis=1, keepdims=True)) / TEMPERATURE, dtype=float)
    sizes = room * len(scores) / room.sum()
    factors = np.ones(len(sizes))
    for _ in range(SINKHORN_STEPS):
        row_totals = odds @ factors
        factors = sizes / ((1 / row_totals) @ odds)
    return one_hot((odds * factors).argmax(axis=1), len(sizes))
