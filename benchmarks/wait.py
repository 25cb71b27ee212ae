"""How long `discover` takes from an empty cache, against one bare pass of the same backbone.

    OMP_NUM_THREADS=1 python -m benchmarks.wait DATA/grocery [--quick]

Times are CPU seconds, so use one thread. The start-up is a quick look at a handful of images.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch

from benchmarks.machine import describe
from newkind.core.images import Preprocessing
from newkind.datasets.dataset import Dataset
from newkind.runs import files
from newkind.trainer.config.schema import ModelSection
from newkind.trainer.prepare.inputs import load_backbone

PIXELS = 112
TIMED_IMAGES = 384  # of the bare pass, which is scaled up to all
BATCH = 16
HANDFUL = 6  # images of each of two classes, and of the pile


class Wait(NamedTuple):
    results: float  # until assignments.csv exists
    finished: float


def discover(images: Path, run: Path, flags: list[str]) -> Wait:
    command = [sys.executable, "-m", "newkind", "discover", "--out", str(run), *flags]
    command += ["--labelled", str(images / "labelled"), "--unlabelled", str(images / "unlabelled")]
    command += ["--set", f"model.image_size={PIXELS}"]
    seconds = results = 0.0
    with tempfile.TemporaryDirectory() as cache:
        process = psutil.Popen([*command, "--set", f"data.cache={cache}"], stdout=sys.stderr)
        while process.poll() is None:
            seconds = sum(process.cpu_times()[:4])  # its own and its children's
            if not (run / files.ASSIGNMENTS).exists():
                results = seconds
            time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Wait(results, seconds)


def bare_pass(run: Path, backbone: str) -> float:
    """Decode, resize and embed, as a notebook would."""
    dataset = Dataset(run / "shards")
    prefix, tail = load_backbone(ModelSection(backbone=backbone, image_size=PIXELS))
    preprocessing = Preprocessing(size=PIXELS)
    rows = range(min(TIMED_IMAGES, len(dataset)))
    began = time.process_time()
    with torch.no_grad():
        for start in rows[::BATCH]:
            pixels = [preprocessing.prepare(dataset.read(row)) for row in rows[start:][:BATCH]]
            tail(prefix(torch.from_numpy(np.stack(pixels))))
    return (time.process_time() - began) * len(dataset) / len(rows)


def copy_a_handful(images: Path, target: Path) -> None:
    classes = sorted((images / "labelled").glob("*/"))[:2]
    for folder in [*classes, images / "unlabelled"]:
        copies = target / folder.relative_to(images)
        copies.mkdir(parents=True)
        found = sorted(path for path in folder.rglob("*") if path.is_file())
        for number, file in enumerate(found[:: max(1, len(found) // HANDFUL)][:HANDFUL]):
            shutil.copy(file, copies / f"{number}{file.suffix}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds labelled/ and unlabelled/")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--work", type=Path, default=Path("runs/wait"), help="must be empty")
    given = parser.parse_args()

    run = given.work / given.folder.name
    run.mkdir(parents=True)
    wait = discover(given.folder, run, ["--quick"] if given.quick else [])
    backbone = json.loads((run / files.CONFIG).read_text())["model"]["backbone"]
    bare = bare_pass(run, backbone)
    with tempfile.TemporaryDirectory() as handful:
        copy_a_handful(given.folder, Path(handful))
        flags = ["--quick", "--set", f"model.backbone={backbone}"]
        start_up = discover(Path(handful), Path(handful, "run"), flags).results

    print(describe())
    print(f"A bare pass of {backbone}: {bare:.0f} s. Start-up: {start_up:.0f} s.")
    for what, seconds in wait._asdict().items():
        passes = (seconds - start_up) / bare
        print(f"Until {what}: {seconds:.0f} s, which is the start-up and {passes:.2f} passes.")


if __name__ == "__main__":
    main()
