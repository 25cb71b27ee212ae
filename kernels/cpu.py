"""Top-k on a CPU: a GEMM a block of the bank at a time, and a selection that costs far less.

Ours because blocked `torch.topk`, which looks at every score with scalar code, takes up to 1.5
times as long before it excludes a row or breaks a tie (`python -m benchmarks.topk`).

One vectorised pass takes the maximum of each group of scores, and only the groups that reach the
query's bar are opened. The few scores that survive go through NumPy, whose calls are cheaper.
"""

import numpy as np
import torch
from torch import Tensor

from . import keys

GROUP = 16
BLOCK_QUERIES = 512
BLOCK_ROWS = 8192
# Scores held at once: 8 MB, to stay in the last cache.
BLOCK_SCORES = 1 << 21
_LOWEST = np.finfo(np.float32).min


def search(
    queries: Tensor, bank: Tensor, k: int, ids: Tensor | None, exclude: Tensor | None
) -> Tensor:
    """Return the keys [Q, k] of each query's best rows, best first."""
    row_ids = None if ids is None else ids.numpy()
    best = []
    for start in range(0, len(queries), BLOCK_QUERIES):
        part = slice(start, start + BLOCK_QUERIES)
        excluded = None if exclude is None else exclude.numpy()[part]
        best.append(_scan(queries[part].float(), bank, k, row_ids, excluded))
    return torch.from_numpy(np.concatenate(best))


def _scan(
    queries: Tensor, bank: Tensor, k: int, ids: np.ndarray | None, exclude: np.ndarray | None
) -> np.ndarray:
    count = len(queries)
    height = _whole_groups(min(len(bank), BLOCK_ROWS, BLOCK_SCORES // count))
    buffer = torch.empty(height, count, dtype=torch.float32)
    best = np.full((count, k), keys.EMPTY)
    for start in range(0, len(bank), height):
        stop = min(start + height, len(bank))
        scores = multiply(bank[start:stop].float(), queries, buffer)
        if ids is not None:
            scores[np.flatnonzero(ids[start:stop] < 0)] = -np.inf
        if exclude is not None:
            block_ids = np.arange(start, stop) if ids is None else ids[start:stop]
            scores[_equal_pairs(block_ids, exclude)] = -np.inf
        best = _merge(best, scores, start)
    return best


def multiply(block: Tensor, queries: Tensor, buffer: Tensor) -> np.ndarray:
    """Scores [B, Q], padded with -inf to whole groups. They lie in `buffer`."""
    size = len(block)
    torch.mm(block, queries.T, out=buffer[:size])
    scores = buffer.numpy()[: _whole_groups(size)]
    scores[size:] = -np.inf
    return scores


def _equal_pairs(ids: np.ndarray, exclude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each (row, query) with the same id. The low 16 bits rule out nearly all, and cheaply."""
    low_ids, low_exclude = ids.astype(np.uint16), exclude.astype(np.uint16)
    seen = np.zeros(1 << 16, bool)
    seen[low_exclude] = True
    rows = np.flatnonzero(seen[low_ids] & (ids >= 0))
    hit, query = _where(low_ids[rows, None] == low_exclude)
    same = ids[rows[hit]] == exclude[query]
    return rows[hit][same], query[same]


def _merge(best: np.ndarray, scores: np.ndarray, first_row: int) -> np.ndarray:
    """Fold a block's scores [B, Q] into the sorted keys [Q, k] of the best rows before it."""
    groups = scores.reshape(-1, GROUP, len(best))
    maxima = torch.from_numpy(groups).amax(dim=1).numpy()
    if np.isnan(maxima.max()):
        scores[np.isnan(scores)] = -np.inf
        maxima = groups.max(axis=1)

    bar = _bar(best, maxima)
    group, query = _where(maxima >= bar)
    opened = groups[group, :, query]
    at, member = _where(opened >= bar[query, None])
    found = keys.pack_array(opened[at, member], first_row + group[at] * GROUP + member)
    return _insert(best, query[at], found)


def _insert(best: np.ndarray, query: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Offer each key in `found` to its query, and keep the best k."""
    count, k = best.shape
    order = query.astype(np.int16).argsort(kind="stable")  # A radix sort.
    query = query[order]
    counts = np.bincount(query, minlength=count)
    place = np.arange(len(query)) - (counts.cumsum() - counts)[query]
    merged = np.full((count, k + counts.max()), keys.EMPTY)
    merged[:, :k] = best
    merged[query, k + place] = found[order]
    merged.sort(axis=1)
    return merged[:, : -k - 1 : -1].copy()


def _bar(best: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """The score [Q] below which no row of this block can be among a query's best."""
    k = best.shape[1]
    # Earlier rows win ties, so a row must beat the last of the best. -inf never qualifies.
    with np.errstate(over="ignore"):
        bar = np.nextafter(keys.array_scores(best[:, -1]), np.float32(np.inf))
    if bar.min() == _LOWEST and k <= len(maxima):
        # Some query has no k rows yet, but k groups hold a score of at least the k-th maximum.
        ranked = maxima.T.copy()
        ranked.sort(axis=1)
        bar = np.maximum(bar, ranked[:, -k])
    return bar


def _where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`mask.nonzero()` for a matrix: NumPy's fast path is for one dimension only."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _whole_groups(rows: int) -> int:
    return rows + -rows % GROUP
