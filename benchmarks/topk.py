"""Top-k on the CPU against FAISS, `torch.topk` and the bare GEMM: `python -m benchmarks.topk`.

One thread and process CPU time, so that a busy machine changes little. The contestants take
turns, and each keeps its best time. The full table needs the `bench` extra and 9 GB of memory.
"""

import argparse
import ctypes
import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import faiss
import torch
from torch import Tensor

from benchmarks.machine import describe
from newkind.kernels import cpu, top_k

LARGE = 100_000


def bare_gemm(queries: Tensor, bank: Tensor) -> Callable[[], None]:
    """The limit: the same GEMM, in blocks that stay in cache, with no score read."""
    buffer = torch.empty(2048, len(queries))

    def multiply() -> None:
        for block in bank.split(len(buffer)):
            cpu.multiply(block, queries, buffer)

    return multiply


def blocked_topk(queries: Tensor, bank: Tensor, k: int) -> Tensor:
    """The stock way, which neither excludes rows nor breaks ties."""
    best = [(queries @ block.T).topk(min(k, len(block))).values for block in bank.split(8192)]
    return torch.cat(best, dim=1).topk(k).values


def best_milliseconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    best = [float("inf")] * len(calls)
    for _, (index, call) in itertools.product(range(rounds), enumerate(calls)):
        began = time.process_time()
        call()
        best[index] = min(best[index], (time.process_time() - began) * 1e3)
    return best


def extra_megabytes(call: Callable[[], object]) -> float:
    """How far the call raises the process's peak memory. Needs Linux and glibc."""

    def kilobytes(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse freed memory unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    call()
    return (kilobytes("VmHWM") - before) / 1024


def race(queries: Tensor, bank: Tensor, index: faiss.Index, k: int) -> tuple[float, float]:
    """Print one row of the table. Returns our time over FAISS's and over the GEMM's."""
    scores = {}

    def ours() -> None:
        scores["ours"] = top_k(queries, bank, k)[0]

    def theirs() -> None:
        scores["faiss"] = torch.from_numpy(index.search(queries.numpy(), k)[0])

    rounds = int(min(25, max(2, 4e10 / (len(queries) * bank.numel()))))
    calls = [ours, theirs, lambda: blocked_topk(queries, bank, k), bare_gemm(queries, bank)]
    mine, other, stock, gemm = best_milliseconds(calls, rounds)
    torch.testing.assert_close(scores["ours"], scores["faiss"])
    memory = f"{extra_megabytes(ours):.0f}" if sys.platform == "linux" else "not measured"
    print(
        f"| {len(bank):,} | {bank.shape[1]} | {len(queries)} | {mine:,.1f} | {other:,.1f} "
        f"| {stock:,.1f} | {gemm:,.1f} | {mine / other:.2f} | {mine / gemm:.2f} | {memory} |",
        flush=True,
    )
    return mine / other, mine / gemm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2048, LARGE, 1_280_000])
    parser.add_argument("--dims", type=int, nargs="+", default=[256, 768])
    parser.add_argument("--queries", type=int, nargs="+", default=[64, 512])
    parser.add_argument("--k", type=int, default=32)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    faiss.omp_set_num_threads(1)
    faiss.cvar.distance_compute_blas_threshold = 0  # Or it skips BLAS for small batches.

    def unit_vectors(count: int, dim: int) -> Tensor:
        vectors = torch.empty(count, dim).uniform_(-1, 1)
        return vectors.div_(vectors.norm(dim=1, keepdim=True))

    print(f"{describe()}\n\nfloat32, k = {options.k}, one thread, milliseconds of CPU time\n")
    print("| Rows | D | Queries | top_k | FAISS | topk | GEMM | over FAISS | over GEMM | MB |")
    print("|--:" * 10 + "|")
    ratios = []
    for rows, dim in itertools.product(options.rows, options.dims):
        bank, index = unit_vectors(rows, dim), faiss.IndexFlatIP(dim)
        index.add(bank.numpy())
        for count in options.queries:
            ratios.append((rows, *race(unit_vectors(count, dim), bank, index, options.k)))
        del bank, index
    mean = statistics.geometric_mean(over_faiss for _, over_faiss, _ in ratios)
    print(f"\nOver FAISS, geometric mean: {mean:.2f} (goal: at most 1)")
    if large := [over_gemm for rows, _, over_gemm in ratios if rows >= LARGE]:
        print(f"Over the GEMM, worst from {LARGE:,} rows: {max(large):.2f} (goal: at most 1.25)")


if __name__ == "__main__":
    main()
