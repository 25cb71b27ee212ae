"""Clustering accuracy as the field measures it (Vaze et al., 2022)."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment


class Accuracy(NamedTuple):
    """Fractions of all images, of those from old classes, and of those from new classes.

    A fraction of no images is NaN.
    """

    all: float
    old: float
    new: float

    @classmethod
    def of(
        cls, correct: np.ndarray, is_old: np.ndarray, images: np.ndarray | None = None
    ) -> "Accuracy":
        """Split [n] booleans by whether the true class is old. An entry may be several images."""
        images = np.ones(len(correct)) if images is None else images
        parts = (images, images * is_old, images * ~is_old)
        return cls(*(float(p[correct].sum() / p.sum()) if p.any() else math.nan for p in parts))


def matched(
    truth: np.ndarray, clusters: np.ndarray, images: np.ndarray | None = None
) -> np.ndarray:
    """Which images are right under the best one-to-one match of clusters to classes.

    Args:
        truth, clusters: [n] ids of any values. The two need not have as many distinct ones.
        images: [n] how many images each entry stands for; by default one.

    Returns:
        [n] booleans.
    """
    class_ids, class_of = np.unique(truth, return_inverse=True)
    cluster_ids, cluster_of = np.unique(clusters, return_inverse=True)
    shape = (len(cluster_ids), len(class_ids))
    counts = np.bincount(cluster_of * shape[1] + class_of, images, minlength=shape[0] * shape[1])
    rows, columns = linear_sum_assignment(counts.reshape(shape), maximize=True)
    match = np.full(shape[0], -1)
    match[rows] = columns
    correct: np.ndarray = match[cluster_of] == class_of
    return correct


def matched_accuracy(truth: np.ndarray, clusters: np.ndarray, is_old: np.ndarray) -> Accuracy:
    """All, Old and New from one match over all images, so no cluster serves two classes."""
    return Accuracy.of(matched(truth, clusters), np.asarray(is_old, dtype=bool))
