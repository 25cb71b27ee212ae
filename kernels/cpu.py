"""Top-k on a CPU: a GEMM a block of the bank at a time, and a selection that costs far less.

`torch.topk` looks at every score with scalar code. Here one vectorised pass takes the maximum
of each group of scores, and only the groups that reach the query's bar are opened. The few
scores that survive go through NumPy, whose calls are cheaper and whose sort is vectorised.
"""

import numpy as np
import torch
from torch import Tensor

from . import keys

GROUP = 16
BLOCK_QUERIES = 1024
# Scores, or values of a 16-bit bank, that are held in float32 at once: 8 MB, to stay in cache.
BLOCK_VALUES = 1 << 21
# torch's maximum is vectorised over 32 groups at a time.
_WIDTH_STEP = 32 * GROUP
_LOWEST = np.finfo(np.float32).min


def search(
    queries: Tensor, bank: Tensor, k: int, ids: Tensor | None, exclude: Tensor | None
) -> Tensor:
    """Return the keys [Q, k] of each query's best rows, best first."""
    best = []
    for start in range(0, len(queries), BLOCK_QUERIES):
        part = slice(start, start + BLOCK_QUERIES)
        excluded = None if exclude is None else exclude[part]
        best.append(_scan(queries[part].float(), bank, k, ids, excluded))
    return torch.cat(best)


def _scan(
    queries: Tensor, bank: Tensor, k: int, ids: Tensor | None, exclude: Tensor | None
) -> Tensor:
    width = min(len(bank), BLOCK_VALUES // max(queries.shape))
    width += -width % _WIDTH_STEP
    buffer = queries.new_empty(len(queries) * width)
    best = np.full((len(queries), k), keys.EMPTY)
    for start in range(0, len(bank), width):
        block = bank[start : start + width].float()
        stop = start + len(block)
        padded = len(block) + -len(block) % _WIDTH_STEP
        scores = buffer[: len(queries) * padded].view(-1, padded)
        torch.mm(queries, block.T, out=scores[:, : len(block)])
        scores[:, len(block) :] = -torch.inf
        if ids is not None or exclude is not None:
            block_ids = np.arange(start, stop) if ids is None else ids[start:stop].numpy()
            _mask(scores.numpy(), block_ids, None if exclude is None else exclude.numpy())
        best = _merge(best, scores, start)
    return torch.from_numpy(best)


def _mask(scores: np.ndarray, ids: np.ndarray, exclude: np.ndarray | None) -> None:
    """Set the scores [Q, B] of unfilled and excluded rows to -inf, touching no other."""
    scores[:, np.flatnonzero(ids < 0)] = -np.inf
    if exclude is not None:
        rows = np.flatnonzero(np.isin(ids, exclude) & (ids >= 0))
        query, hit = _where(exclude[:, None] == ids[rows])
        scores[query, rows[hit]] = -np.inf


def _merge(best: np.ndarray, scores: Tensor, first_row: int) -> np.ndarray:
    """Fold a block's scores [Q, B] into the sorted keys [Q, k] of the best rows before it."""
    count, k = best.shape
    groups = scores.view(count, GROUP, -1)  # Group g holds columns g, g + B / GROUP, ...
    maxima = groups.amax(dim=1).numpy()
    if np.isnan(maxima.max()):
        scores.masked_fill_(scores.isnan(), -torch.inf)
        maxima = groups.amax(dim=1).numpy()

    bar = _bar(best, maxima)
    query, group = _where(maxima >= bar[:, None])
    if not len(query):
        return best
    opened = groups.numpy()[query, :, group]
    at, member = _where(opened >= bar[query, None])
    query = query[at]
    rows = first_row + member * maxima.shape[1] + group[at]
    found = keys.pack(torch.from_numpy(opened[at, member]), torch.from_numpy(rows))

    # `query` is sorted, so a candidate's place is its distance from its query's first.
    counts = np.bincount(query, minlength=count)
    place = np.arange(len(query)) - (counts.cumsum() - counts)[query]
    merged = np.full((count, k + counts.max()), keys.EMPTY)
    merged[:, :k] = best
    merged[query, k + place] = found.numpy()
    merged.sort(axis=1)
    return merged[:, : -k - 1 : -1].copy()


def _bar(best: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """The score [Q] below which no row of this block can be among a query's best."""
    k = best.shape[1]
    last = keys.scores(torch.from_numpy(best[:, -1])).numpy()
    # Earlier rows win ties, so a row must beat the last of the best. -inf never qualifies.
    bar = np.nextafter(last, np.float32(np.inf))
    if bar.min() == _LOWEST and k <= maxima.shape[1]:
        # Some query has no k rows yet, but k groups hold a score of at least the k-th maximum.
        bar = np.maximum(bar, np.sort(maxima, axis=1)[:, -k])
    return bar


def _where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`mask.nonzero()` for a matrix: NumPy's fast path is for one dimension only."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])
