"""Whitening: a linear map that shrinks the directions in which the points vary most."""

import numpy as np
from scipy.linalg import eigh

from newkind.features.neighbours import knn_within
from newkind.features.vectors import Affine, Floats, Groups, Labels, Points, group_means, unit

COMPONENTS = 128
REDUCED = 3 * COMPONENTS  # dimensions that go into a whitening
NEIGHBOURS = 3
SHRINKAGE = 0.5


def whitening_matrix(scatter: Floats, *, shrinkage: float, power: float = 0.5) -> Floats:
    """[D, D] the map that scales each principal axis of `scatter` by its variance ** -power.

    Args:
        shrinkage: the share of the mean variance that is added in every direction, so that no
            direction is blown up.
        power: 0.5 makes the variances equal, and 0 changes nothing.

    Returns:
        A column for each axis, in order of rising variance.
    """
    variances, axes = np.linalg.eigh(scatter.astype(float))
    relative = variances.clip(0) / max(variances.mean(), 1e-12)
    return (axes * (relative + shrinkage) ** -power).astype(np.float32)


def principal_axes(centred: Points, components: int) -> Floats:
    """[D, components] the directions of most variance, the largest last."""
    return _largest_axes(centred.T @ centred, components)


def _largest_axes(scatter: Floats, components: int) -> Floats:
    last = len(scatter) - 1
    _, axes = eigh(scatter.astype(float), subset_by_index=(max(0, last + 1 - components), last))
    return axes.astype(np.float32)


def fit_reduction(points: Points) -> Affine:
    """Centre the points, and keep their principal components if they are very wide."""
    mean = points.mean(axis=0)
    if len(mean) <= REDUCED:
        return Affine(mean, np.eye(len(mean), dtype=np.float32))
    return Affine(mean, principal_axes(points - mean, REDUCED))


def fit_whitening(points: Points, groups: Groups, labels: Labels | None = None) -> Affine:
    """A metric in which classes stand apart.

    It whitens the differences between near neighbours, and between labelled images of one class.
    Those differences are pose, light and background, and not class.
    """
    reduction = fit_reduction(points)
    reduced = reduction(points)

    near = knn_within(unit(reduced), NEIGHBOURS, groups).indices
    differences = reduced[:, None] - reduced[near]
    scatter = _normalised_scatter(differences.reshape(-1, reduced.shape[1]))
    if labels is not None and (labels >= 0).any():
        labelled = reduced[labels >= 0]
        scatter += _normalised_scatter(labelled - group_means(labelled, labels[labels >= 0]))

    matrix = whitening_matrix(scatter, shrinkage=SHRINKAGE)
    return reduction.then(matrix @ principal_axes(reduced @ matrix, COMPONENTS))


def _normalised_scatter(differences: Points) -> Floats:
    """[D, D] with a trace of 1."""
    return differences.T @ differences / max(np.square(differences).sum(), 1e-12)


def fit_label_whitening(points: Points, labels: Labels, total_scatter: Floats) -> Affine:
    """Whiten the differences within classes alone.

    Args:
        points: the labelled ones among points that are centred on zero.
        total_scatter: [D, D] of all points. The metric keeps the axes in which they vary most.
    """
    differences = points - group_means(points, labels)
    matrix = whitening_matrix(differences.T @ differences, shrinkage=SHRINKAGE)
    if len(matrix) > COMPONENTS:
        matrix = matrix @ _largest_axes(matrix.T @ total_scatter @ matrix, COMPONENTS)
    return Affine(np.zeros(len(matrix), np.float32), matrix)
