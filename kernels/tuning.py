"""Which GPU path to take: the one that was fastest when this size of search first came.

One race settles both the kernel's tiling and its crossover with the plain matmul, on the
device at hand. Only that first call waits for the device.
"""

import importlib.util
import math
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from . import plain

Search = Callable[[Tensor, Tensor, int, Tensor | None, Tensor | None], Tensor]

_winners: dict[tuple[object, ...], Search] = {}


def search(
    queries: Tensor, bank: Tensor, k: int, ids: Tensor | None, exclude: Tensor | None
) -> Tensor:
    """Return the keys [Q, k] of each query's best rows, best first."""
    arguments = (queries, bank, k, ids, exclude)
    if torch.are_deterministic_algorithms_enabled():
        # Paths round differently, and a race may go another way in the next run.
        return plain.search(*arguments)
    size = (len(queries).bit_length(), len(bank).bit_length(), bank.shape[1], k)
    kind = (bank.device, bank.dtype, *size, ids is None, exclude is None)
    if kind not in _winners:
        paths = candidates(bank.device, bank.dtype, k)
        times = race(paths, *arguments) if len(paths) > 1 else dict.fromkeys(paths, 0.0)
        _winners[kind] = paths[min(times, key=times.__getitem__)]
    return _winners[kind](*arguments)


def candidates(device: torch.device, dtype: torch.dtype, k: int) -> dict[str, Search]:
    """The paths that can run here, by name."""
    paths: dict[str, Search] = {"plain": plain.search}
    if _runs_triton(device):
        try:
            from . import fused
        except Exception as error:  # A Triton that does not fit this torch, or this system.
            warnings.warn(f"top_k goes without Triton: {error}", stacklevel=2)
            return paths
        for tiling in fused.tilings(dtype, k):
            paths[f"fused {tiling.queries}x{tiling.rows}"] = partial(fused.search, tiling=tiling)
    return paths


def race(
    paths: dict[str, Search],
    queries: Tensor,
    bank: Tensor,
    k: int,
    ids: Tensor | None,
    exclude: Tensor | None,
) -> dict[str, float]:
    """Milliseconds for each path. One that cannot be built or launched takes for ever."""
    times = {}
    for name, path in paths.items():
        try:
            times[name] = milliseconds(partial(path, queries, bank, k, ids, exclude), bank.device)
        except Exception as error:  # A card too new for Triton, no C compiler, an old driver...
            if path is plain.search:
                raise
            warnings.warn(f"top_k goes without its kernel '{name}': {error}", stacklevel=2)
            times[name] = math.inf
    return times


def milliseconds(call: Callable[[], object], device: torch.device, repeats: int = 5) -> float:
    """The wall time of a call, launches included: the better of two bursts, after a warm-up."""
    call()
    bursts = []
    for _ in range(2):
        _wait(device)
        began = time.perf_counter()
        for _ in range(repeats):
            call()
        _wait(device)
        bursts.append(time.perf_counter() - began)
    return min(bursts) / repeats * 1e3


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _runs_triton(device: torch.device) -> bool:
    if importlib.util.find_spec("triton") is None:
        return False
    if device.type == "cpu":
        import triton

        return bool(triton.knobs.runtime.interpret)
    return torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)
