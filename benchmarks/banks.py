"""Memory and traffic of the sharded banks, on CPU ranks that talk over loopback (Linux).

    python -m benchmarks.banks

Traffic is what the kernel counted on each rank's TCP connections during one step's search.
"""

import argparse
import socket
import struct
import time

import psutil
import torch

from benchmarks.machine import describe
from newkind.trainer.memory.banks import Banks
from newkind.trainer.model.network import unit
from newkind.trainer.runtime.engine import init_distributed
from tests.processes import spawn, statuses

WIDTH, CLASSES, BATCH, NEIGHBOURS = 768, 100, 256, 5
BYTES_RECEIVED_OFFSET = 128  # of tcpi_bytes_received in Linux's struct tcp_info


def bytes_received() -> int:
    total = 0
    for connection in psutil.Process().net_connections("tcp"):
        with socket.fromfd(connection.fd, connection.family, socket.SOCK_STREAM) as copy:
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
        total += struct.unpack_from("Q", info, BYTES_RECEIVED_OFFSET)[0]
    return total


def measure(rows: int) -> None:
    world = init_distributed(timeout_seconds=600)
    before = psutil.Process().memory_info().rss
    ids = torch.arange(rows).tensor_split(world.size)[world.rank]
    banks = Banks(ids, WIDTH, CLASSES, momentum=0.99, world=world)
    for part in ids.split(4096):
        banks.write(part, unit(torch.rand(len(part), WIDTH) - 0.5), torch.rand(len(part), CLASSES))
    own = ids[: BATCH // world.size]

    world.any(True)
    received, began = bytes_received(), time.process_time()
    queries = world.gather_with_grad(unit(torch.randn(2, len(own), WIDTH)), dim=1).flatten(0, 1)
    banks.mean_prediction(banks.nearest(queries, world.gather_with_grad(own).repeat(2), NEIGHBOURS))
    seconds, received = time.process_time() - began, bytes_received() - received

    grown = psutil.Process().memory_info().rss - before
    memory, traffic, cpu = zip(*world.all_gather_object((grown, received, seconds)), strict=True)
    if world.is_main:
        mean = sum(traffic) / world.size  # what all received is what all sent
        figures = f"{max(memory) / 1e6:,.0f} | {mean / 1e3:,.0f} | {max(cpu):.2f}"
        print(f"| {rows:,} | {world.size} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[128_000, 1_280_000])
    rows = parser.parse_args().rows
    print(describe())
    print("\n| Rows | World | MB a rank | kB sent a step, a rank | CPU seconds a search |")
    print("|---|---|---|---|---|", flush=True)
    for count in rows:
        for ranks in (1, 2):
            assert statuses(spawn(measure, count, ranks=ranks)) == [0] * ranks


if __name__ == "__main__":
    main()
