"""The linear algebra on features that the start, the readout and the candidates share.

`groups` gives each point an integer, equal for the frames of a burst. A label of -1 is unknown.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.sparse import csr_array

BLOCK_ROWS = 1024
COMPONENTS = 128
NEIGHBOURS = 3
SHRINK = 0.5  # of the mean variance, added in every direction so that none is blown up
RIDGE = 0.2  # in units of a centred point's mean squared length


class Affine(NamedTuple):
    mean: np.ndarray  # [D]
    matrix: np.ndarray  # [D, E]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return (points - self.mean) @ self.matrix

    def then(self, matrix: np.ndarray) -> "Affine":
        return Affine(self.mean, (self.matrix @ matrix).astype(np.float32))


def unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(lengths, 1e-12)).astype(np.float32)


def sums(points: np.ndarray, members: np.ndarray, count: int = 0) -> np.ndarray:
    """[n, D] and each point's number [n] -> [at least count, D]."""
    shape = (max(count, members.max(initial=-1) + 1), len(points))
    ones = np.ones(len(points), points.dtype)
    return csr_array((ones, (members, np.arange(len(points)))), shape=shape) @ points


def group_means(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[n, D]: each point replaced by the mean of its group."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return (sums(points, members) / sizes[:, None].astype(points.dtype))[members]


def nearest(points: np.ndarray, k: int, groups: np.ndarray) -> np.ndarray:
    """[n, k] the nearest unit points of other groups, nearest first. Its own come last."""
    return most_similar(points, points, min(k, len(points) - 1), groups)[0]


def most_similar(
    queries: np.ndarray, points: np.ndarray, k: int, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """[n, at most k] each query's nearest unit points, nearest first, and their cosines.

    `groups` says that the queries are the points. A query then never finds itself, and the others
    of its group count 3 less.
    """
    found, cosines = [], []
    for start in range(0, max(len(queries), 1), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        distances = -queries[rows] @ points.T
        if groups is not None:
            distances[groups[rows, None] == groups] += 3
            np.fill_diagonal(distances[:, rows], np.inf)
        best = np.argpartition(distances, min(k, len(points) - 1), axis=1)[:, :k]
        order = np.take_along_axis(distances, best, axis=1).argsort(axis=1, kind="stable")
        found.append(np.take_along_axis(best, order, axis=1))
        cosines.append(-np.take_along_axis(distances, found[-1], axis=1))
    return np.concatenate(found), np.concatenate(cosines)


def standardised(blocks: np.ndarray) -> np.ndarray:
    """[n, B, D] -> [n, B D], centred, with every column at the same spread."""
    flat = blocks.reshape(len(blocks), -1)
    return (flat - flat.mean(axis=0)) * column_scales(flat)


def column_scales(points: np.ndarray) -> np.ndarray:
    spread = points.std(axis=0)
    return 1 / (spread + 1e-3 * spread.mean() + 1e-12)


def flattening(scatter: np.ndarray, shrink: float = SHRINK) -> np.ndarray:
    """[D, D] the map after which the scatter is about the same in all directions."""
    variances, directions = np.linalg.eigh(scatter.astype(float))
    relative = variances.clip(0) / max(variances.mean(), 1e-12)
    return (directions / np.sqrt(relative + shrink)).astype(np.float32)


def principal(centred: np.ndarray, components: int) -> np.ndarray:
    """[D, components] the directions of most variance."""
    directions = np.linalg.eigh((centred.T @ centred).astype(float)).eigenvectors
    return directions[:, -components:].astype(np.float32)


def whitening(
    points: np.ndarray,
    groups: np.ndarray,
    labels: np.ndarray | None = None,
    components: int = COMPONENTS,
) -> Affine:
    """A metric in which classes stand apart.

    It flattens the directions in which near neighbours differ, and labelled images of one class
    if `labels` are given. Those stand for pose, light and background.
    """
    mean = points.mean(axis=0)
    reduction = Affine(mean, principal(points - mean, 3 * components))
    reduced = reduction(points)
    near = nearest(unit(reduced), NEIGHBOURS, groups)
    nuisances = [(reduced[:, None] - reduced[near]).reshape(-1, reduced.shape[1])]
    if labels is not None and (labels >= 0).any():
        known = reduced[labels >= 0]
        nuisances.append(known - group_means(known, labels[labels >= 0]))
    flat = flattening(np.sum([d.T @ d / max(np.square(d).sum(), 1e-12) for d in nuisances], axis=0))
    return reduction.then(flat @ principal(reduced @ flat, components))


def ridge_scores(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[n, C] each point's score for each labelled class: near 1 in it, and near 0 outside.

    Each class weighs the same, since how many labels it has says little about the pile.
    """
    known, classes = points[labels >= 0], labels[labels >= 0]
    weights = 1 / np.bincount(classes)[classes]
    weights = (weights / weights.mean()).astype(np.float32)
    targets = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    mean, base = (np.average(part, axis=0, weights=weights) for part in (known, targets))
    weighted = (known - mean).T * weights
    gram = weighted @ (known - mean)
    gram += np.eye(len(gram), dtype=np.float32) * (RIDGE * np.trace(gram) / len(known) + 1e-6)
    return (points - mean) @ solve(gram, weighted @ (targets - base), assume_a="sym") + base
