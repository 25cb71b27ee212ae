"""Throughput and latency over HTTP, beside a bare loop and a plain FastAPI + torch server.

python -m benchmarks.serving RUN IMAGES
"""

import argparse
import asyncio
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.serving_load import Timing, closed_loop, newkind_command, read_images, started
from newkind.core.card import ModelCard
from newkind.core.cpus import cpu_count
from newkind.serving.model import PRECISIONS, LoadedModel, load_model

BARE_BATCH = 32


def bare_loop(
    model: LoadedModel, images: list[bytes], seconds: float, loops: int, batch: int
) -> Timing:
    """Decode and run, with no HTTP, no queue and no answers."""
    latencies: list[float] = []

    def loop(until: float) -> None:
        files = itertools.cycle(images)
        while (start := time.perf_counter()) < until:
            pixels = [model.card.preprocessing.prepare(next(files)) for _ in range(batch)]
            model.session.run_together(np.stack(pixels))
            latencies.extend([time.perf_counter() - start] * batch)

    with ThreadPoolExecutor(loops) as pool:
        for duration in (1, seconds):  # the first round warms up
            latencies.clear()
            start = time.perf_counter()
            list(pool.map(loop, [start + duration] * loops))
        return Timing.of(latencies, time.perf_counter() - start)


def bare(
    arguments: argparse.Namespace, images: list[bytes], precision: str
) -> tuple[Timing, Timing]:
    """The faster of two ways to keep every core busy, and one image at a time."""
    shared, single = (
        load_model(arguments.run, device=arguments.device, precision=precision, threads=threads)
        for threads in (cpu_count(), 1)
    )
    busy = max(
        bare_loop(shared, images, arguments.seconds, 1, BARE_BATCH),
        bare_loop(single, images, arguments.seconds, cpu_count(), 1),
    )
    return busy, bare_loop(shared, images, arguments.seconds, 1, 1)


def over_http(
    arguments: argparse.Namespace, images: list[bytes], command: list[str]
) -> tuple[Timing, Timing]:
    with started(command) as server:
        busy, alone = (
            asyncio.run(closed_loop(server.url, images, clients, arguments.seconds))
            for clients in (arguments.clients, 1)
        )
    return busy, alone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run, with its last checkpoint")
    parser.add_argument("images", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seconds", type=float, default=15, help="for each figure")
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    card, images = ModelCard.load(arguments.run), read_images(arguments.images)
    precisions = [name for name in PRECISIONS[arguments.device] if name in card.graphs]

    rows = {}
    baseline = [sys.executable, "-m", "benchmarks.serving_baseline", str(arguments.run)]
    baseline += ["--device", arguments.device]
    rows[plain := "FastAPI + torch, fp32"] = over_http(arguments, images, baseline)
    tuned = f"{plain}, one thread a request"
    rows[tuned] = over_http(arguments, images, [*baseline, "--threads", "1"])
    for precision in precisions:
        rows[f"bare loop, {precision}"] = bare(arguments, images, precision)
        command = newkind_command(arguments.run, arguments.device, precision)
        rows[f"newkind, {precision}"] = over_http(arguments, images, command)

    print(f"\n{machine.describe()}; {cpu_count()} cores used, shared with the clients")
    print(f"{card.backbone} at {card.preprocessing.size} px, {arguments.clients} clients\n")
    print("| | Images/s | p50, ms | p99, ms | Alone p50, ms | Alone p99, ms |\n" + "|---" * 6 + "|")
    for name, (busy, alone) in rows.items():
        print(f"| {name} | " + " | ".join(f"{value:.1f}" for value in (*busy, *alone[1:])) + " |")
    print("\n| | Of the bare loop | Of FastAPI | Of tuned FastAPI | Alone, over bare |")
    print("|---" * 5 + "|")
    for precision in precisions:
        (busy, alone), loop = rows[f"newkind, {precision}"], rows[f"bare loop, {precision}"]
        ratios = [busy.per_second / of[0].per_second for of in (loop, rows[plain], rows[tuned])]
        print(
            f"| {precision} | {ratios[0]:.0%} | {ratios[1]:.2f}x | {ratios[2]:.2f}x "
            f"| {alone.p50_ms - loop[1].p50_ms:+.1f} ms |"
        )


if __name__ == "__main__":
    main()
