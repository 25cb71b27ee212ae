"""Defaults that fit the images and the machine, and what a run with them should take."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal

from newkind.core.cache_folder import cache_root
from newkind.core.images import decode
from newkind.core.progress import duration
from newkind.datasets.dataset import Dataset
from newkind.runs.groups import DESCRIPTIONS
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.schema import FULL_SIZE, SMALL_SIZE, Config
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.data.feed import Feed
from newkind.trainer.model.backbone import Tail
from newkind.trainer.runtime.distributed import World

SMALL_PIXELS = 128
MANY_FOR_A_CPU = 10_000  # images; above it a CPU gets the small size and the fewest views
BATCH, LEAST_BATCH, LEAST_STEPS_AN_EPOCH = 128, 16, 4
EPOCHS, LEAST_EPOCHS, MOST_EPOCHS = 30, 5, 200
LEAST_STEPS, MOST_CPU_STEPS = 450, 2500

# What is not timed before the start, in multiples of what is. Measured on the CPU.
STEP_OVER_TAIL = 2.3  # a whole step, over the tail's forward and backward pass
EXPORT_SECONDS, EXPORT_PASSES = 15, 3


def has_gpu() -> bool:
    return torch.cuda.is_available()


def fitting_settings(dataset: Dataset, *, gpus: int) -> dict[str, Any]:
    """By dotted config key."""
    images, ranks = len(dataset), max(1, gpus)
    sparing = not gpus and images > MANY_FOR_A_CPU
    rows = np.linspace(0, images - 1, min(images, 25), dtype=int).tolist()
    sides = (min(decode(dataset.read(row), levels=dataset.manifest.levels).size) for row in rows)
    small = statistics.median(sides) <= SMALL_PIXELS

    batch = min(images, BATCH, max(LEAST_BATCH, images // LEAST_STEPS_AN_EPOCH))
    batch = max(2, batch // ranks) * ranks
    steps = max(1, images // batch)
    epochs = min(MOST_EPOCHS, max(EPOCHS, math.ceil(LEAST_STEPS / steps)))
    if sparing:
        epochs = max(LEAST_EPOCHS, min(epochs, MOST_CPU_STEPS // steps))
    return {
        "model.backbone": "facebook/dinov2-base" if gpus else "facebook/dinov2-small",
        "model.image_size": SMALL_SIZE if sparing else "auto" if small else FULL_SIZE,
        "data.framing": "auto",
        "data.flip": "auto",
        "data.cached_views": 2 if sparing else "auto",
        "train.batch_size": batch,
        "train.epochs": epochs,
    }


def describe(config: Config, data: TrainingSet, feed: Feed, tail: Tail, world: World) -> str:
    """The plan, with a time worked out from a short trial on this rank."""
    train, encoder, views, images = config.train, feed.encoder, feed.views, len(data.rows)
    uncached, size = (world.size * amount for amount in feed.unprepared())
    cached = f"{views} cached views; {decimal(size)} to write in {cache_root(config.data.cache)}"

    steps_per_epoch, pile = images // train.batch_size, len(data.pile(data.rows))
    steps = train.epochs * steps_per_epoch
    passes = pile + uncached
    if not views:
        passes += 2 * steps * train.batch_size + 2 * images - pile
    a_pass, a_step = _timed(encoder, tail, train.batch_size // world.size)
    checked = min(images, config.export.check_images) * bool(config.export.precisions)
    seconds = (passes / world.size + EXPORT_PASSES * checked) * a_pass + steps * a_step
    machine = (
        f"{world.size} x {torch.cuda.get_device_name()}"
        if world.device.type == "cuda"
        else f"the CPU, {world.size * torch.get_num_threads()} thread(s)"
    )
    labelled = len(data.dataset) - pile
    rows = {
        "data": f"{labelled:,} labelled images of {len(data.dataset.classes):,} classes, and "
        f"{pile:,} unlabelled",
        "groups": _groups(data),
        "machine": f"{machine}, {'bf16' if encoder.bf16 else 'fp32'}",
        "backbone": f"{config.model.backbone} at {config.model.image_size} px, "
        f"{config.data.framing} framing, {'with' if config.data.flip else 'no'} flips",
        "classes": "to be estimated" if config.model.classes == "auto" else config.model.classes,
        "training": f"recipe {config.objective.recipe}, {train.epochs} epochs of "
        f"{steps_per_epoch} batches of {train.batch_size}",
        "images": cached if views else "streamed",
        "expected": f"about {duration(round(seconds + EXPORT_SECONDS, -1))} (an estimate)",
    }
    return "\n".join(["Plan", *(f"  {name:<10}{value}" for name, value in rows.items())])


def _groups(data: TrainingSet) -> str:
    if data.groups is None:
        return "none" if data.source == "none" else "none found (data.groups sets where to look)"
    sizes = np.bincount(data.groups)
    sizes = sizes[sizes > 1]
    return (
        f"{len(sizes):,}, {DESCRIPTIONS[data.source]}, with {sizes.sum():,} images "
        "(data.groups overrules this)"
    )


def _timed(encoder: Encoder, tail: Tail, batch_size: int) -> tuple[float, float]:
    """Seconds for one image through the frozen blocks, and for one cached step."""
    device, size = encoder.device, encoder.views.preprocessing.size
    count = 8 if device.type == "cpu" else 128
    images = torch.zeros(count, size, size, 3, dtype=torch.uint8, device=device)
    tokens = encoder.encode(images[:1]).float().repeat(2 * batch_size, 1, 1)
    a_pass = _seconds(lambda: encoder.encode(images), device) / count
    a_tail = _seconds(lambda: tail(tokens).sum().backward(), device)
    tail.zero_grad()
    return a_pass, STEP_OVER_TAIL * a_tail


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The second of two runs, since the first warms up."""
    for _ in range(2):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
    return time.perf_counter() - began
