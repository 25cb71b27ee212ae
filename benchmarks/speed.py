"""Training speed on the CPU in fp32, against the plain loop in baseline.py.

    OMP_NUM_THREADS=1 python -m benchmarks.speed DATA/eurosat --pixels 112 --classes 10

Times are this process's CPU time, so use one thread. The steps take turns, so that a busy
machine slows them alike. It works in a folder of its own, with an empty cache.
"""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.baseline import Baseline
from benchmarks.machine import describe
from newkind.core.images import Preprocessing
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.trainer.assembly import build_trainer
from newkind.trainer.config.loading import build_config
from newkind.trainer.data.feed import Feed
from newkind.trainer.data.views import Views
from newkind.trainer.pipeline import train
from newkind.trainer.prepare import auto
from newkind.trainer.prepare.sample import read_sample
from newkind.trainer.runtime.distributed import World
from tests.tiny import open_feed

WARM_STEPS = 16  # they fill the queue
CACHED_STEPS = 15  # a turn


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def steppers(values: dict[str, Any]) -> dict[str, Callable[[], object]]:
    """One warmed-up trainer, stepped from the cache or from the stream."""
    asked, data, tail, feed = open_feed(values | {"train.epochs": 1000})
    world = World()
    sample = read_sample(data, feed, tail, asked.train.seed, world)
    frozen = auto.choose_features(asked, data, sample, world)
    config = auto.resolve(asked, data, feed, frozen, None)
    trainer = build_trainer(config, data, feed, tail, world, frozen)

    def stepper(source: Feed) -> Callable[[], object]:
        batches = source.batches(range(trainer.total_steps))
        return lambda: trainer.train_step(next(batches))

    cached = stepper(feed)
    for _ in range(WARM_STEPS):
        cached()
    *_, streaming = open_feed(values | {"data.cached_views": 0})
    return {"cached": cached, "streaming": stepper(streaming)}


def step_seconds(feed: Feed, values: dict[str, Any], turns: int) -> dict[str, float]:
    config = build_config({}, values)
    model, batch = config.model, config.train.batch_size
    baseline = Baseline(
        Dataset(config.data.shards), model.backbone, model.image_size, int(model.classes), batch
    )
    full, simgcd = steppers(values), steppers(values | {"objective.recipe": "simgcd"})
    pixels = torch.from_numpy(feed.encoder.views.numbered(feed.rows[:batch])).repeat(2, 1, 1, 1)
    slow = {
        "baseline": baseline.step,
        "frozen": lambda: feed.encoder.encode(pixels),
        "streaming": full["streaming"],
    }
    times: dict[str, list[float]] = {}
    for _ in range(turns):
        for name, step in slow.items():
            times.setdefault(name, []).append(seconds(step))
        for _ in range(CACHED_STEPS):
            for name, step in (("full", full["cached"]), ("simgcd", simgcd["cached"])):
                times.setdefault(name, []).append(seconds(step))
    return {name: statistics.median(values) for name, values in times.items()}


def loader_rate(width: int, height: int) -> float:
    """Images a second on one core: decode a JPEG with a photo's detail, and cut two views."""
    noise = np.random.default_rng(0).integers(
        256, size=(height // 4, width // 4, 3), dtype=np.uint8
    )
    Image.fromarray(noise).resize((width, height)).save(file := io.BytesIO(), "JPEG", quality=85)
    views, samples = Views(None, Preprocessing(size=224), flip=True), [(0, file.getvalue())] * 20
    return len(samples) / seconds(lambda: views.pairs(samples, seed=0, step=0))


def help_seconds() -> float:
    command, times = [Path(sys.executable).with_name("newkind"), "--help"], []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="with labelled/ and unlabelled/")
    parser.add_argument("--pixels", type=int, required=True)
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--epochs", type=int, nargs="*", default=[30, 200])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--work", type=Path, default=Path("runs/speed"), help="must not exist")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    arguments = parser.parse_args()
    folder, work = arguments.folder, arguments.work
    work.mkdir(parents=True)
    values = {
        "data.shards": str(work / "shards"),
        "data.cache": str(work / "cache"),
        "model.backbone": arguments.backbone,
        "model.image_size": arguments.pixels,
        "model.classes": arguments.classes,
        "data.framing": "centre",
        "data.flip": True,
        "train.precision": "fp32",
        "output": str(work / "unused"),
    }
    preparing = seconds(lambda: pack(folder / "labelled", folder / "unlabelled", work / "shards"))
    *_, feed = open_feed(values)
    preparing += seconds(lambda: feed.prepare(World()))
    step = step_seconds(feed, values, arguments.turns)

    print(
        f"{describe()}, {torch.get_num_threads()} thread(s)\n\nSeconds a step: {json.dumps(step)}"
    )
    print(f"Packing and caching: {preparing:.0f} s\n\n| Work | Ratio |\n|---|---|")
    ratios = {
        "streaming step, times the frozen blocks' speed": step["frozen"] / step["streaming"],
        "streaming step, times the baseline's speed": step["baseline"] / step["streaming"],
        "cached step, times the baseline's speed": step["baseline"] / step["full"],
        "cached step of `full`, times `simgcd`'s time": step["full"] / step["simgcd"],
    }
    for work_done, ratio in ratios.items():
        print(f"| {work_done} | {ratio:.2f} |", flush=True)
    for epochs in arguments.epochs:
        config = build_config(
            {}, values | {"train.epochs": epochs, "output": str(work / str(epochs))}
        )
        with contextlib.redirect_stdout(sys.stderr):
            ours = preparing + seconds(lambda config=config: train(config))
        theirs = epochs * (len(feed.rows) // feed.sampler.draw(0).rows.size) * step["baseline"]
        print(
            f"| whole run of {epochs} epochs ({ours:.0f} s), times the speed of the baseline's "
            f"steps alone ({theirs:.0f} s, extrapolated) | {theirs / ours:.1f} |",
            flush=True,
        )
    for width, height in ((500, 375), (4000, 3000)):
        print(
            f"\nLoader, {width} x {height} JPEG: {loader_rate(width, height):.0f} images/s a core"
        )
    print(f"\nnewkind --help: {help_seconds():.2f} s")


if __name__ == "__main__":
    main()
