"""Servers and clients for the HTTP benchmarks. They share this machine's cores."""

import asyncio
import itertools
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import numpy as np

from newkind.datasets.sources import find_images

MAX_FILES = 500


class Server(NamedTuple):
    url: str
    pid: int


class Timing(NamedTuple):
    per_second: float
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, latencies: Sequence[float], seconds: float) -> "Timing":
        return cls(len(latencies) / seconds, *(1000 * np.quantile(latencies, (0.5, 0.99))))


def read_images(folder: Path) -> list[bytes]:
    return [Path(source.url).read_bytes() for source in find_images(str(folder))[:MAX_FILES]]


def newkind_command(run: Path, device: str, precision: str) -> list[str]:
    start = [sys.executable, "-m", "newkind"]
    return [*start, "serve", str(run), "--device", device, "--precision", precision]


@contextmanager
def started(command: list[str]) -> Iterator[Server]:
    """Run a server that takes --port, from the moment that /readyz answers."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    process = subprocess.Popen([*command, "--port", str(port)])
    url = f"http://127.0.0.1:{port}"
    try:
        while not _answers(f"{url}/readyz"):
            if process.poll() is not None:
                raise SystemExit("The server did not start.")
            time.sleep(0.2)
        yield Server(url, process.pid)
    finally:
        process.terminate()
        process.wait()


def fetch(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read().decode()


def _answers(url: str) -> bool:
    with suppress(OSError):
        fetch(url)
        return True
    return False


async def closed_loop(url: str, images: list[bytes], clients: int, seconds: float) -> Timing:
    """Each client sends one image, and the next as soon as it has the answer."""
    files, latencies = itertools.cycle(images), []

    async def client(until: float) -> None:
        while (sent := time.perf_counter()) < until:
            async with session.post(f"{url}/predict", data=next(files)) as reply:
                await reply.read()
            latencies.append(time.perf_counter() - sent)

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
        for duration in (1, seconds):  # the first round warms up
            latencies.clear()
            start = time.perf_counter()
            await asyncio.gather(*(client(start + duration) for _ in range(clients)))
        return Timing.of(latencies, time.perf_counter() - start)
