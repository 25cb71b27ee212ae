"""`top_k`: the one contract, and the choice of path by device."""

import torch
from torch import Tensor

from . import cpu, keys, plain, tuning

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def top_k(
    queries: Tensor,
    bank: Tensor,
    k: int,
    *,
    ids: Tensor | None = None,
    exclude: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Find the rows of `bank` with the largest dot product with each query, exactly.

    Queries are rounded to the bank's dtype and products are summed in float32, whatever autocast
    says. Extra memory does not grow with the bank. No gradient flows.

    Args:
        queries: [Q, D].
        bank: [N, D] in float32, float16 or bfloat16.
        k: how many rows to find for each query.
        ids: [N] integers, which may repeat; by default the row numbers. A row with a negative
            id is unfilled, and never returned.
        exclude: [Q] integers. Each query skips the rows that have this id.

    Returns:
        Scores, float32 [Q, k], and rows, int64 [Q, k]: best first, the lower row on ties. A score
        of NaN or -inf does not qualify. Where fewer than k rows do, the rest are -inf and -1.
    """
    _check(queries, bank, k, ids, exclude)
    if 0 in (len(queries), len(bank), k):
        return keys.unpack(torch.full((len(queries), k), keys.EMPTY, device=bank.device))
    arguments = (queries.detach().to(bank.dtype), bank.detach(), k, ids, exclude)
    with torch.autocast(bank.device.type, enabled=False):
        if bank.is_cuda:
            with torch.cuda.device(bank.device):  # Triton launches on the current device.
                best = tuning.search(*arguments)
        elif bank.is_cpu:
            best = cpu.search(*arguments)
        else:
            best = plain.search(*arguments)
    return keys.unpack(best)


def _check(
    queries: Tensor, bank: Tensor, k: int, ids: Tensor | None, exclude: Tensor | None
) -> None:
    """Refuse what would make the kernel read out of bounds."""
    if queries.ndim != 2 or bank.ndim != 2 or not queries.shape[1] == bank.shape[1] > 0:
        raise ValueError(
            f"queries and bank must be [Q, D] and [N, D], not {list(queries.shape)} and "
            f"{list(bank.shape)}"
        )
    if bank.dtype not in DTYPES:
        raise ValueError(f"the bank must be float32, float16 or bfloat16, not {bank.dtype}")
    if len(bank) > keys.MAX_ROWS:
        raise ValueError(f"the bank has {len(bank):,} rows, over {keys.MAX_ROWS:,}: shard it")
    if k < 0:
        raise ValueError(f"k must not be negative, and is {k}")
    for name, given, count in (("ids", ids, len(bank)), ("exclude", exclude, len(queries))):
        if given is not None and (given.shape != (count,) or given.is_floating_point()):
            raise ValueError(
                f"{name} must be [{count}] integers, not {list(given.shape)} of {given.dtype}"
            )
    for name, given in (("queries", queries), ("ids", ids), ("exclude", exclude)):
        if given is not None and given.device != bank.device:
            raise ValueError(f"the bank is on {bank.device}, but {name} on {given.device}")
