"""Three times the service's capacity, with a tenth of the images bad. Exits 1 if a check fails.

python -m benchmarks.overload MODEL IMAGES
"""

import argparse
import asyncio
import random
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import get_args

import aiohttp
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import machine
from benchmarks.serving_load import (
    Server,
    closed_loop,
    fetch,
    newkind_command,
    read_images,
    started,
)
from newkind.core.answers import decide
from newkind.serving.metrics import Outcome
from newkind.serving.model import load_model
from newkind.serving.refusal import REASONS

OVERLOAD = 3
BAD_SHARE = 0.1
FLAT_GROWTH = 0.05  # from the second fifth of the run to the last

Case = tuple[bytes, int | None]  # a file and its cluster; None if it is bad


class Load:
    """Requests arrive at random, whether or not earlier ones were answered."""

    def __init__(self, server: Server, good: list[Case]) -> None:
        self.server, self.good = server, good
        some = good[0][0]
        damaged = (some[: len(some) // 2], b"", b"no image" * 100, b"P6 99999 99999 255\n")
        self.bad: list[Case] = [(file, None) for file in damaged]
        self.latencies: dict[int, list[float]] = defaultdict(list)  # by status
        self.faults: Counter[str] = Counter()
        self.megabytes: list[float] = []

    async def run(self, rate: float, seconds: float) -> None:
        chance, start = random.Random(0), time.perf_counter()
        due = 0.0
        async with (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
            asyncio.TaskGroup() as requests,
        ):
            while (due := due + chance.expovariate(rate)) < seconds:
                await asyncio.sleep(start + due - time.perf_counter())
                case = chance.choice(self.bad if chance.random() < BAD_SHARE else self.good)
                requests.create_task(self._send(session, *case))
                if due > len(self.megabytes):
                    parent = psutil.Process(self.server.pid)
                    family = (parent, *parent.children(recursive=True))
                    self.megabytes.append(sum(p.memory_info().rss for p in family) / 1e6)

    async def _send(self, session: aiohttp.ClientSession, file: bytes, cluster: int | None) -> None:
        start = time.perf_counter()
        try:
            async with session.post(f"{self.server.url}/predict", data=file) as reply:
                body = await reply.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            self.faults[type(error).__name__] += 1
            return
        self.latencies[reply.status].append(time.perf_counter() - start)
        if reply.status == 200:
            right = body["predictions"][0]["cluster"] == cluster
        elif reply.status in (429, 503):
            right = "Retry-After" in reply.headers and "error" in body
        else:
            right = reply.status in (413, 422) and cluster is None and "error" in body
        if not right:
            self.faults[f"a wrong {reply.status}"] += 1


def counters(server: Server) -> Counter[str]:
    """Requests by outcome, and other metrics by name."""
    values: Counter[str] = Counter()
    for family in text_string_to_metric_families(fetch(f"{server.url}/metrics")):
        for sample in family.samples:
            by_outcome = sample.name == "newkind_requests_total"
            values[sample.labels["outcome"] if by_outcome else sample.name] += int(sample.value)
    return values


def expected_cases(arguments: argparse.Namespace) -> list[Case]:
    model = load_model(arguments.model, device=arguments.device, precision=arguments.precision)
    images = read_images(arguments.images)[:100]
    outputs = model.session.run(np.stack([model.card.preprocessing.prepare(i) for i in images]))
    return [(i, a.cluster) for i, a in zip(images, decide(model.card, *outputs), strict=True)]


def report(load: Load, counted: Counter[str]) -> bool:
    print("| Status | Requests | p50, ms | p99, ms |\n|---|---|---|---|")
    seen: Counter[str] = Counter()
    for status, latencies in sorted(load.latencies.items()):
        p50, p99 = 1000 * np.quantile(latencies, (0.5, 0.99))
        print(f"| {status} | {len(latencies):,} | {p50:.1f} | {p99:.1f} |")
        seen[REASONS[status][0] if status in REASONS else "ok"] += len(latencies)

    fifths = [part.mean() for part in np.array_split(np.array(load.megabytes), 5)]
    print(f"\nMemory by fifths of the run, MB: {', '.join(f'{size:.0f}' for size in fifths)}")
    checks = {
        f"Each request got a right answer or a clear refusal {dict(load.faults) or ''}": (
            not load.faults
        ),
        "Memory stayed flat": fifths[-1] <= fifths[1] * (1 + FLAT_GROWTH),
        "The counters equal the clients' counts": (
            all(counted[outcome] == seen[outcome] for outcome in get_args(Outcome))
            and counted["newkind_predictions_total"] == seen["ok"]
            and counted["newkind_image_errors_total"] == seen["bad_request"] + seen["too_large"]
            and counted["newkind_queue_depth"] == 0
        ),
    }
    for check, passed in checks.items():
        print(f"{check.strip()}: {'yes' if passed else 'NO'}")
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--seconds", type=float, default=600)
    arguments = parser.parse_args()
    cases = expected_cases(arguments)

    with started(newkind_command(arguments.model, arguments.device, arguments.precision)) as server:
        files = [file for file, _ in cases]
        capacity = asyncio.run(closed_loop(server.url, files, 16, 10)).per_second
        before, load = counters(server), Load(server, cases)
        asyncio.run(load.run(OVERLOAD * capacity, arguments.seconds))
        counted = counters(server) - before

    print(f"\n{machine.describe()}")
    print(
        f"Capacity {capacity:.1f} images/s; sent {OVERLOAD * capacity:.1f}/s for "
        f"{arguments.seconds:g} s; answered {counted['ok'] / arguments.seconds:.1f}/s\n"
    )
    raise SystemExit(0 if report(load, counted) else 1)


if __name__ == "__main__":
    main()
