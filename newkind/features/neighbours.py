"""Exact nearest neighbours by cosine similarity. Training has its own, on the GPU: `top_k`."""

from typing import NamedTuple

import numpy as np

from newkind.features.vectors import Floats, Groups, Indices, Points

SCORES_AT_ONCE = 1 << 22  # bounds the memory, however many points there are


class Neighbours(NamedTuple):
    """Nearest first."""

    indices: Indices  # [n, k] rows of the bank
    similarities: Floats  # [n, k]


def knn(
    queries: Points, bank: Points, k: int, *, groups: tuple[Groups, Groups] | None = None
) -> Neighbours:
    """Each query's `k` rows of `bank` with the highest dot product, or all rows if it has fewer.

    Args:
        groups: those of the queries and those of the bank. Rows of a query's own group come last,
            with a similarity of minus infinity.
    """
    k = min(k, len(bank))
    indices = np.empty((len(queries), k), np.intp)
    similarities = np.empty((len(queries), k), np.result_type(queries, bank))
    step = max(1, SCORES_AT_ONCE // max(1, len(bank)))
    for start in range(0, len(queries) if k else 0, step):
        rows = slice(start, start + step)
        scores = queries[rows] @ bank.T
        if groups is not None:
            query_groups, bank_groups = groups
            scores[query_groups[rows, None] == bank_groups] = -np.inf
        indices[rows], similarities[rows] = _highest(scores, k)
    return Neighbours(indices, similarities)


def knn_within(points: Points, k: int, groups: Groups | None = None) -> Neighbours:
    """Each point's `k` nearest other points, outside its own group as far as there are any."""
    if groups is None:
        groups = np.arange(len(points))
    return knn(points, points, min(k, len(points) - 1), groups=(groups, groups))


def _highest(scores: Floats, k: int) -> Neighbours:
    if k == 1:
        best = scores.argmax(axis=1)[:, None]
    else:
        best = np.argpartition(scores, -k, axis=1)[:, -k:]
    values = np.take_along_axis(scores, best, axis=1)
    order = np.argsort(-values, axis=1, kind="stable")
    return Neighbours(
        np.take_along_axis(best, order, axis=1), np.take_along_axis(values, order, axis=1)
    )
