"""A score and its row in one int64, so that "best first, lower row on ties" is a plain sort.

The high half is the float32's bits, rearranged to order as the number does. The low half is the
row, reversed. No two rows have the same key, so any way to split a search and merge its parts
gives the same answer.
"""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

# Rows are int32 in the kernel, where a last tile may reach past the end.
MAX_ROWS = 2**31 - 2**16
# The key of score -inf and row -1. It stands for "no row", below every row that qualifies.
EMPTY = (-0x7F800001 << 32) | (MAX_ROWS + 1)

Bits = TypeVar("Bits", Tensor, np.ndarray)


def _flip(bits: Bits) -> Bits:
    """Reverse the order of negative floats, which sort backwards as integers. Its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def pack(scores: Tensor, rows: Tensor) -> Tensor:
    """Join float32 scores, none NaN, and int64 rows. Keys of -inf scores fall below `EMPTY`."""
    bits = (scores + 0.0).view(torch.int32)  # Adding zero turns -0.0 into 0.0, so that they tie.
    return (_flip(bits).long() << 32) | (MAX_ROWS - rows)


def unpack(keys: Tensor) -> tuple[Tensor, Tensor]:
    return _flip((keys >> 32).int()).view(torch.float32), MAX_ROWS - (keys & 0xFFFFFFFF)


def pack_array(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (_flip((scores + 0.0).view(np.int32)).astype(np.int64) << 32) | (MAX_ROWS - rows)


def array_scores(keys: np.ndarray) -> np.ndarray:
    return _flip((keys >> 32).astype(np.int32)).view(np.float32)
