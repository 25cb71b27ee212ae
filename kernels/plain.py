"""Top-k as a matmul and `torch.topk`, on any device and without waiting for it."""

import torch
from torch import Tensor

from . import keys

# Scores held at once. With their int64 keys and temporaries, about 0.5 GB.
BLOCK_VALUES = 1 << 24


def search(
    queries: Tensor, bank: Tensor, k: int, ids: Tensor | None, exclude: Tensor | None
) -> Tensor:
    """Return the keys [Q, k] of each query's best rows, best first."""
    best = torch.full((len(queries), k), keys.EMPTY, device=bank.device)
    width = max(1, BLOCK_VALUES // len(queries))
    for start in range(0, len(bank), width):
        scores = _similarity(queries, bank[start : start + width])
        rows = torch.arange(start, start + scores.shape[1], device=bank.device)
        block_ids = rows if ids is None else ids[start : start + width]
        skip = scores.isnan() | (block_ids < 0)
        if exclude is not None:
            skip |= exclude[:, None] == block_ids
        found = keys.pack(scores.masked_fill_(skip, -torch.inf), rows)
        best = torch.cat([best, found], dim=1).topk(k).values
    return best


def _similarity(queries: Tensor, block: Tensor) -> Tensor:
    """Scores in float32: rounded to 16 bits, hundreds of neighbours would tie."""
    if block.is_cuda and block.dtype != torch.float32:
        return torch.mm(queries, block.T, out_dtype=torch.float32)
    return queries.float() @ block.float().T
