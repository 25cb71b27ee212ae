"""Novelty: how strongly the known classes claim an image.

A kernel ridge classifier scores each known class near 1 for an image that is like the class's
labelled images, and near 0 otherwise. An image's *familiarity* is its best score. It is low both
far from all classes and between two of them, which is where new classes lie.
"""

from typing import NamedTuple

import numpy as np

from newkind.features.neighbours import SCORES_AT_ONCE
from newkind.features.ridge import fit_kernel_ridge
from newkind.features.vectors import (
    Affine,
    Floats,
    Groups,
    Indices,
    Labels,
    Points,
    one_hot,
    rank_within,
    unit,
)
from newkind.features.whitening import fit_label_whitening

SHARPNESS = 3.0  # of the Gaussian kernel, on cosines
ALPHA = 0.1  # the ridge penalty
FOLDS = 10
MOST_ANCHORS = 2048  # the fit takes time in their number cubed


class KernelClassifier(NamedTuple):
    metric: Affine
    anchors: Points  # [M, E] the labelled images in that metric, unit length
    weights: Floats  # [M, C]
    sharpness: float = SHARPNESS

    def scores(self, points: Points) -> Floats:
        """[n, C]"""
        scores = np.empty((len(points), self.weights.shape[1]), np.float32)
        step = max(1, SCORES_AT_ONCE // len(self.anchors))
        for start in range(0, len(points), step):
            rows = slice(start, start + step)
            kernel = _kernel(unit(self.metric(points[rows])), self.anchors, self.sharpness)
            scores[rows] = kernel @ self.weights
        return scores


def fit_kernel_classifier(
    points: Points, labels: Labels, classes: int, metric: Affine
) -> KernelClassifier:
    """Learn from labelled `points`. Of very many, each class keeps its first ones."""
    kept = np.argsort(rank_within(labels), kind="stable")[: max(MOST_ANCHORS, classes)]
    anchors = unit(metric(points[kept]))
    targets = one_hot(labels[kept], classes)
    weights = fit_kernel_ridge(_kernel(anchors, anchors, SHARPNESS), targets, alpha=ALPHA)
    return KernelClassifier(metric, anchors, weights)


def cross_fitted_scores(points: Points, labels: Labels, groups: Groups, *, seed: int) -> Floats:
    """[n, C] every point's scores, by classifiers that never saw its label or its group's.

    So labelled images show what familiarity an image of a known class gets.
    """
    labelled = np.flatnonzero(labels >= 0)
    classes = int(labels.max()) + 1
    folds = deal_folds(labels[labelled], groups[labelled], seed)
    scatter = points.T @ points
    scores = np.zeros((len(points), classes), np.float32)
    for fold in range(FOLDS):
        training = labelled[folds != fold]
        held_out = labelled[folds == fold]
        if not len(training):
            continue
        metric = fit_label_whitening(points[training], labels[training], scatter)
        classifier = fit_kernel_classifier(points[training], labels[training], classes, metric)
        scores[held_out] = classifier.scores(points[held_out])
        scores[labels < 0] += classifier.scores(points[labels < 0]) / FOLDS
    return scores


def deal_folds(labels: Labels, groups: Groups, seed: int) -> Indices:
    """[n] each item's fold. Groups stay whole, and each class is spread over all folds."""
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    shuffle = np.random.default_rng(seed).random(len(first))
    order = np.lexsort((shuffle, labels[first]))
    fold_of_group = np.empty(len(first), int)
    fold_of_group[order] = np.arange(len(first)) % FOLDS
    return fold_of_group[members]


def _kernel(points: Points, anchors: Points, sharpness: float) -> Floats:
    return np.exp(sharpness * (points @ anchors.T - 1))
