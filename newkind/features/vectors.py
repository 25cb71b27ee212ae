"""The array types of this package, and small operations on the rows of an array."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Points: TypeAlias = NDArray[np.floating[Any]]  # [n, D], a row for each item
Floats: TypeAlias = NDArray[np.floating[Any]]
Labels: TypeAlias = NDArray[np.integer[Any]]  # [n] a class or cluster; -1 where there is none
Groups: TypeAlias = NDArray[np.integer[Any]]  # [n] equal for the frames of one burst
Indices: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]


class Affine(NamedTuple):
    """The map `(points - mean) @ matrix`."""

    mean: Floats  # [D]
    matrix: Floats  # [D, E]

    def __call__(self, points: Points) -> Points:
        return (points - self.mean) @ self.matrix

    def then(self, matrix: Floats) -> "Affine":
        return Affine(self.mean, (self.matrix @ matrix).astype(np.float32))


def unit(vectors: Floats) -> Floats:
    """Scale each row to length 1, in float32. A zero row stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(lengths, 1e-12)).astype(np.float32)


def sums(points: Points, members: Labels, count: int = 0) -> Floats:
    """Add up the rows that share a number: [n, D] and [n] -> [at least count, D]."""
    shape = (max(count, members.max(initial=-1) + 1), len(points))
    ones = np.ones(len(points), points.dtype)
    membership = csr_array((ones, (members, np.arange(len(points)))), shape=shape)
    return membership @ points


def group_means(points: Points, groups: Groups) -> Points:
    """Replace each point with the mean of its group."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means = sums(points, members) / sizes[:, None].astype(points.dtype)
    return means[members]


def standardised(blocks: Floats) -> Points:
    """[n, B, D] -> [n, B D], centred, with every column at the same spread."""
    flat = blocks.reshape(len(blocks), -1)
    return (flat - flat.mean(axis=0)) * column_scales(flat)


def column_scales(points: Points) -> Floats:
    """[D] the factors that give each column a spread of 1. A constant column is not blown up."""
    spread = points.std(axis=0)
    return 1 / (spread + 1e-3 * spread.mean() + 1e-12)


def one_hot(labels: Labels, classes: int) -> Floats:
    """[n, classes] in float32."""
    targets = np.zeros((len(labels), classes), np.float32)
    targets[np.arange(len(labels)), labels] = 1
    return targets


def rank_within(labels: Labels) -> Indices:
    """[n] how many earlier items have the same label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def group_chances(groups: Groups) -> Floats:
    """[n] a number in [0, 1) for each group, to sample whole groups in any order of reading.

    Multiples of the golden ratio spread any run of numbers evenly.
    """
    return (groups * 0.6180339887498949) % 1
