"""Similarity and top-k in one Triton kernel, so that the scores never reach device memory.

A program takes a tile of queries and one split of the bank. It multiplies tile by tile on the
tensor cores and keeps each query's best k keys, unsorted, in registers. `torch.topk` merges the
splits. Importing this module needs Triton.
"""

# Triton reads a kernel's annotations as its signature, so its tensors have none.
# mypy: allow-untyped-defs, allow-incomplete-defs

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import keys

# A bank of at least this many tiles a split is searched in two stages, the first 1/STAGE of it.
STAGE = 16
# At up to 255 registers a thread, a multiprocessor holds this many warps.
RESIDENT_WARPS = 8

_EMPTY = tl.constexpr(keys.EMPTY)
_MAX_ROWS = tl.constexpr(keys.MAX_ROWS)
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@dataclass(frozen=True)
class Tiling:
    queries: int
    rows: int
    warps: int
    stages: int


def tilings(dtype: torch.dtype, k: int) -> list[Tiling]:
    """Those worth trying. Larger tiles, or more keys, would not fit in the registers."""
    if k > (64 if dtype.itemsize == 2 else 16):
        return []
    rows = 128 if dtype.itemsize == 2 and k <= 32 else 64
    return [Tiling(128, rows, warps=8, stages=4), Tiling(64, rows, warps=4, stages=3)]


def search(
    queries: Tensor,
    bank: Tensor,
    k: int,
    ids: Tensor | None,
    exclude: Tensor | None,
    *,
    tiling: Tiling,
) -> Tensor:
    """Return the keys [Q, k] of each query's best rows, best first."""
    queries = queries.contiguous()
    ids, exclude = (t if t is None else t.contiguous() for t in (ids, exclude))
    query_tiles = triton.cdiv(len(queries), tiling.queries)
    resident = _multiprocessors(bank.device) * RESIDENT_WARPS // tiling.warps
    most_splits = max(1, resident // query_tiles)

    # A split that starts with no bar inserts often. After a first stage, every split starts
    # from the k-th best score of all the rows before it, which few rows beat.
    wave = most_splits * tiling.rows
    head = len(bank) // (STAGE * wave) * wave
    best = torch.full((len(queries), k), keys.EMPTY, device=bank.device)
    for start, stop in ((0, head), (head, len(bank))):
        if start == stop:
            continue
        split_rows = triton.cdiv(stop - start, wave) * tiling.rows
        splits = triton.cdiv(stop - start, split_rows)
        found = best.new_empty(len(queries), splits * k)
        top_k_kernel[query_tiles, splits](
            *(queries, bank, ids, exclude, best, found),
            *(len(queries), start, stop, split_rows, *bank.stride()),
            **constants(tiling, bank.shape[1], k, bank.dtype),
            num_warps=tiling.warps,
            num_stages=tiling.stages,
        )
        best = torch.cat([best, found], dim=1).topk(k).values
    return best


def constants(tiling: Tiling, dim: int, k: int, dtype: torch.dtype) -> dict[str, int]:
    """The kernel's compile-time arguments."""
    return {
        "DIM": dim,
        "K": k,
        "SLOTS": triton.next_power_of_2(k),
        "TILE_QUERIES": tiling.queries,
        "TILE_ROWS": tiling.rows,
        "TILE_DIM": 128 // dtype.itemsize,
    }


def _multiprocessors(device: torch.device) -> int:
    if device.type == "cpu":  # Triton's interpreter.
        return 2
    return torch.cuda.get_device_properties(device).multi_processor_count


@triton.jit(do_not_specialize=["query_count", "start", "stop", "split_rows"])
def top_k_kernel(
    queries,  # [Q, DIM]
    bank,  # [N, DIM]
    ids,  # [N], or None
    exclude,  # [Q], or None
    earlier,  # [Q, K] sorted keys of the rows before `start`
    found,  # [Q, splits, K] unsorted keys: the output
    query_count,
    start,
    stop,
    split_rows,
    row_stride,
    dim_stride,
    DIM: tl.constexpr,
    K: tl.constexpr,
    SLOTS: tl.constexpr,
    TILE_QUERIES: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DIM: tl.constexpr,
):
    # Programs of one split are adjacent in the grid, so they share the bank's tiles in L2.
    first_query = tl.program_id(0).to(tl.int64) * TILE_QUERIES
    split = tl.program_id(1)
    first = start + split * split_rows
    last = first + tl.minimum(split_rows, stop - first)

    # Scalars take the 64-bit offsets, to spare registers. Spare lanes repeat the last query.
    real = (query_count - first_query).to(tl.int32)
    query = tl.minimum(tl.arange(0, TILE_QUERIES), real - 1)
    queries += first_query * DIM
    bar = _score(tl.load(earlier + first_query * K + (query * K + K - 1)))
    excluded = -1 if exclude is None else tl.load(exclude + first_query + query)

    # Empty slots differ, so that only one is the worst. Slots past K are never the worst.
    slot = tl.arange(0, SLOTS)[None, :]
    best = tl.where(slot < K, -slot.to(tl.int64) + _EMPTY, 2**63 - 1)
    best = tl.broadcast_to(best, (TILE_QUERIES, SLOTS))

    column = tl.arange(0, TILE_ROWS)
    for tile in range(first, last, TILE_ROWS):
        filled = column < last - tile
        if ids is not None:
            filled = tl.load(ids + tile + column, mask=filled, other=-1) >= 0
        # Sums start from -inf for a row that is not there.
        scores = tl.where(filled, 0.0, -float("inf"))
        scores = tl.broadcast_to(scores[None, :], (TILE_QUERIES, TILE_ROWS))
        rows = bank + tl.minimum(tile + column, last - 1).to(tl.int64) * row_stride
        scores = _add_products(scores, queries + query * DIM, rows, dim_stride, DIM, TILE_DIM)
        best, bar = _insert(best, bar, scores, tile, ids, excluded)

    lane = tl.arange(0, TILE_QUERIES)[:, None]
    place = ((first_query + lane) * tl.num_programs(1) + split) * K + slot
    tl.store(found + place, best, mask=(lane < real) & (slot < K))


@triton.jit
def _add_products(scores, queries, rows, dim_stride, DIM: tl.constexpr, TILE_DIM: tl.constexpr):
    """Add to `scores` [Q, R] the dot products of the vectors at `queries` [Q] and `rows` [R]."""
    for step in range(0, DIM, TILE_DIM):
        dim = step + tl.arange(0, TILE_DIM)
        left = queries[:, None] + dim[None, :]
        right = rows[None, :] + dim[:, None].to(tl.int64) * dim_stride
        if DIM % TILE_DIM == 0:
            left_values, right_values = tl.load(left), tl.load(right)
        else:
            left_values = tl.load(left, mask=dim[None, :] < DIM, other=0.0)
            right_values = tl.load(right, mask=dim[:, None] < DIM, other=0.0)
        if _INTERPRETED:  # The interpreter multiplies the bits of bfloat16 as integers.
            left_values, right_values = left_values.to(tl.float32), right_values.to(tl.float32)
        # For float32 inputs, three TF32 products keep nearly all of the precision.
        scores = tl.dot(left_values, right_values, scores, input_precision="tf32x3")
    return scores


@triton.jit
def _insert(best, bar, scores, first_row, ids, excluded):
    """Move each query's top score into `best`, over its worst, until none beats its `bar`.

    Rows arrive in rising order and lower rows win ties, so equalling the bar is not enough.
    `tl.max` passes over NaN. An excluded row is dropped here, as it comes up: comparing every
    score's int64 id beforehand would spill registers.
    """
    column = tl.arange(0, scores.shape[1])[None, :]
    top = tl.max(scores, axis=1)
    while tl.max((top > bar).to(tl.int32)) > 0:
        at = tl.min(tl.where(scores == top[:, None], column, scores.shape[1]), axis=1)
        row = first_row + at
        row_id = row if ids is None else tl.load(ids + row, mask=top > bar)
        worst = tl.min(best, axis=1)
        key = tl.where((top > bar) & (row_id != excluded), _key(top, row), worst)
        best = tl.where(best == worst[:, None], key[:, None], best)
        bar = tl.maximum(bar, _score(tl.min(best, axis=1)))
        scores = tl.where(column == at[:, None], -float("inf"), scores)
        top = tl.max(scores, axis=1)
    return best, bar


@triton.jit
def _key(score, row):
    """`keys.pack`."""
    bits = _flip(tl.where(score == 0, 0, score.to(tl.int32, bitcast=True)))
    return (bits.to(tl.int64) << 32) | (-row + _MAX_ROWS).to(tl.int64)


@triton.jit
def _score(key):
    return _flip((key >> 32).to(tl.int32)).to(tl.float32, bitcast=True)


@triton.jit
def _flip(bits):
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
