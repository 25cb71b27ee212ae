"""Defaults that fit the images and the machine, and what a run with them should take."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal

from ..serving.images import decode
from .config import Config
from .data.dataset import Dataset
from .job import Job, Materials
from .progress import Progress, duration
from .ranks import Ranks

SMALL_PIXELS, SMALL_SIZE, FULL_SIZE = 128, 112, 224  # both sizes suit patches of 14 and of 16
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
    small = statistics.median(min(decode(dataset.read(row)).size) for row in rows) <= SMALL_PIXELS

    batch = min(images, BATCH, max(LEAST_BATCH, images // LEAST_STEPS_AN_EPOCH))
    batch = max(2, batch // ranks) * ranks
    steps = max(1, images // batch)
    epochs = min(MOST_EPOCHS, max(EPOCHS, math.ceil(LEAST_STEPS / steps)))
    if sparing:
        epochs = max(LEAST_EPOCHS, min(epochs, MOST_CPU_STEPS // steps))
    return {
        "model.backbone": "facebook/dinov2-base" if gpus else "facebook/dinov2-small",
        "model.image_size": SMALL_SIZE if small or sparing else FULL_SIZE,
        "data.cached_views": 2 if sparing else "auto",
        "train.batch_size": batch,
        "train.epochs": epochs,
    }


def describe(config: Config, ranks: int) -> str:
    """The plan, with a time worked out from a short trial on this machine."""
    device = torch.device("cuda" if has_gpu() else "cpu")
    job = Job(config, Materials.open(config, ranks), Ranks(device=device), Progress(quiet=True))
    train, missing = job.config.train, job.cache.missing(job.views)
    feed = "streamed"
    if job.views:
        disk = decimal(sum(job.cache.bytes(chunk) for chunk, _ in missing))
        feed = f"{job.views} cached views; {disk} to write in {job.cache.folder.parent.parent}"

    steps, images = train.epochs * job.steps_per_epoch, len(job.rows)
    passes = len(job.pile()) + sum(chunk.stop - chunk.start for chunk, _ in missing)
    if not job.views:
        passes += 2 * steps * train.batch_size + 2 * images - len(job.pile())
    a_pass, a_step = _trial(job)
    checked = min(images, config.export.check_images) * bool(config.export.precisions)
    seconds = (passes * a_pass + steps * a_step) / ranks + EXPORT_PASSES * checked * a_pass
    machine = (
        f"{ranks} x {torch.cuda.get_device_name()}"
        if device.type == "cuda"
        else f"the CPU, {torch.get_num_threads()} thread(s)"
    )
    rows = {
        "machine": f"{machine}, {train.precision}",
        "backbone": f"{config.model.backbone} at {config.model.image_size} px",
        "classes": "to be estimated" if config.model.classes == "auto" else config.model.classes,
        "training": f"{train.epochs} epochs of {job.steps_per_epoch} batches of {train.batch_size}",
        "images": feed,
        "expected": f"about {duration(round(seconds + EXPORT_SECONDS, -1))} (an estimate)",
    }
    return "\n".join(["Plan", *(f"  {name:<10}{value}" for name, value in rows.items())])


def _trial(job: Job) -> tuple[float, float]:
    """Seconds for one image through the frozen blocks, and for one cached step."""
    device = job.ranks.device
    rows = job.rows[: 8 if device.type == "cpu" else 128]
    images = torch.from_numpy(job.encoder.views.numbered(rows)).to(device)
    tokens = job.encoder.encode(images[:1]).repeat(2 * job.config.train.batch_size, 1, 1)
    a_pass = _seconds(lambda: job.encoder.encode(images), device) / len(rows)
    a_tail = _seconds(lambda: job.tail(tokens).sum().backward(), device)
    return a_pass, STEP_OVER_TAIL * a_tail


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The second of two runs, since the first warms up."""
    for _ in range(2):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
    return time.perf_counter() - began
