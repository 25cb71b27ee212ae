"""Time and peak memory of `newkind pack`, and of opening a data set of ImageNet's size.

    python -m benchmarks.packing FOLDER...

Each FOLDER holds labelled/ and unlabelled/. Every row is a new process, start-up included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import machine
from newkind.datasets.manifest import Manifest, ShardEntry
from newkind.datasets.shard_index import ROW, ShardIndex, Strings
from newkind.datasets.shard_writer import SHARD_IMAGES

LARGE_SHARDS = 1280
CLI = "from newkind.cli.main import main; main()"
OPEN = "import sys; from newkind.datasets.dataset import Dataset; Dataset(sys.argv[1])"


def measure(name: str, out: Path, code: str, *arguments: object) -> None:
    start = time.perf_counter()
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{name} failed")
    manifest = Manifest.load(str(out))
    images = manifest.labelled + manifest.unlabelled
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    cpu = usage.ru_utime + usage.ru_stime
    print(f"| {name} | {images:,} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |", flush=True)


def write_large_index(out: Path) -> None:
    """A manifest and indexes with paths like ImageNet's. Opening them reads no tar file."""
    random = np.random.default_rng(0)
    entries = []
    for shard in range(LARGE_SHARDS):
        rows = np.zeros(SHARD_IMAGES, ROW)
        rows["label"] = random.integers(-1, 1000, SHARD_IMAGES)
        numbers = random.integers(0, 10**5, SHARD_IMAGES)
        paths = [
            f"n{c:08d}/n{c:08d}_{n}.JPEG"
            for c, n in zip(rows["label"].tolist(), numbers.tolist(), strict=True)
        ]
        index = ShardIndex(rows, Strings.of(paths), Strings.of(f"/data/train/{p}" for p in paths))
        entries.append(
            ShardEntry(
                file=f"{shard}.tar",
                images=SHARD_IMAGES,
                labelled=int((rows["label"] >= 0).sum()),
                bytes=1,
                sha256="0" * 64,
                index_sha256=index.save(str(out)),
            )
        )
    labelled = sum(entry.labelled for entry in entries)
    Manifest(
        made_by="index",
        fingerprint="",
        labelled=labelled,
        unlabelled=LARGE_SHARDS * SHARD_IMAGES - labelled,
        skipped=0,
        classes=tuple(map(str, range(1000))),
        shards=tuple(entries),
    ).save(str(out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    folders = parser.parse_args().folders
    print(machine.describe(), end="\n\n")
    print("| Task | Images | Seconds | CPU seconds | Peak MB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for number, folder in enumerate(folders):
            out = Path(scratch, str(number))
            sides = ("--labelled", folder / "labelled", "--unlabelled", folder / "unlabelled")
            for task in ("pack", "pack again, unchanged"):
                measure(f"{folder.name}: {task}", out, CLI, "pack", *sides, "--out", out)
        write_large_index(out := Path(scratch, "large"))
        measure("open a generated index", out, OPEN, out)


if __name__ == "__main__":
    main()
