"""The linear baseline: a ridge classifier that knows only the labelled classes."""

import numpy as np

from newkind.features.ridge import RELATIVE_ALPHA, fit_ridge
from newkind.features.vectors import Floats, Labels, Points, one_hot


def ridge_scores(points: Points, labels: Labels) -> Floats:
    """[n, C] each point's score for each labelled class: near 1 in the class, near 0 outside it.

    Each class weighs the same, since its number of labels says little about its size in the pile.
    """
    labelled = points[labels >= 0]
    classes = labels[labels >= 0]
    weights = 1 / np.bincount(classes)[classes]
    weights = (weights / weights.mean()).astype(np.float32)
    targets = one_hot(classes, classes.max() + 1)

    mean = np.average(labelled, axis=0, weights=weights)
    intercept = np.average(targets, axis=0, weights=weights)
    centred = labelled - mean
    squared_length = np.average(np.square(centred).sum(axis=1), weights=weights)
    alpha = RELATIVE_ALPHA * squared_length + 1e-6
    coefficients = fit_ridge(centred, targets - intercept, alpha=alpha, weights=weights)
    return (points - mean) @ coefficients + intercept
