"""Our batcher beside BentoML's, on one model, with no HTTP and no decoding.

python -m benchmarks.serving_batcher MODEL
"""

import argparse
import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.serving_load import Timing
from newkind.core.cpus import cpu_count
from newkind.serving.batcher import Batcher
from newkind.serving.metrics import Metrics
from newkind.serving.model import Model, load_model
from newkind.serving.worker import CPU_BATCH_A_CORE

Submit = Callable[[np.ndarray], Awaitable[object]]
BATCH = CPU_BATCH_A_CORE * cpu_count()


def ours(model: Model) -> Submit:
    batcher = Batcher(BATCH, Metrics(BATCH), lambda _: None)
    return lambda pixels: asyncio.wrap_future(batcher.submit(model, pixels))


def bentomls(model: Model) -> Submit:
    """As `@bentoml.api(batchable=True)` sets it up, less the HTTP call that reaches it."""
    os.environ["BENTOML_DO_NOT_TRACK"] = "true"
    from bentoml._internal.marshal.dispatcher import CorkDispatcher

    async def run(images: Sequence[np.ndarray]) -> list[object]:
        outputs = await asyncio.to_thread(model.session.run, np.stack(images))
        return list(zip(*outputs, strict=True))

    def overloaded() -> None:
        raise SystemExit("BentoML's batcher refused an image.")

    return CorkDispatcher(60_000, BATCH, fallback=overloaded, get_batch_size=lambda _: 1)(run)


async def load(submit: Submit, pixels: np.ndarray, clients: int, images: int) -> Timing:
    latencies = []

    async def client() -> None:
        for _ in range(images // clients):
            sent = time.perf_counter()
            await submit(pixels)
            latencies.append(time.perf_counter() - sent)

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return Timing.of(latencies, time.perf_counter() - start)


async def measure(model: Model, images: int) -> None:
    size = model.card.preprocessing.size
    pixels = np.zeros((size, size, 3), np.uint8)
    print(
        "| Batcher | Clients | Images/s | p50, ms | p99, ms | CPU ms an image |\n"
        + "|---" * 6
        + "|"
    )
    for name, submit in (("newkind", ours(model)), ("BentoML", bentomls(model))):
        await load(submit, pixels, 16, 48)  # BentoML's learns its model's speed first
        for clients in (16, 1):
            start = time.process_time()
            timing = await load(submit, pixels, clients, images)
            figures = (*timing, 1000 * (time.process_time() - start) / images)
            print(f"| {name} | {clients} | " + " | ".join(f"{x:.1f}" for x in figures) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--images", type=int, default=320, help="for each figure")
    arguments = parser.parse_args()
    model = load_model(arguments.model, device="cpu")
    print(f"{machine.describe()}; {cpu_count()} cores used\n")
    asyncio.run(measure(model, arguments.images))


if __name__ == "__main__":
    main()
