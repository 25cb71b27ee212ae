"""The settings that `discover` fits to the images and the machine."""

import math
import statistics
from typing import Any

import numpy as np
import torch

from newkind.core.images import decode
from newkind.datasets.dataset import Dataset
from newkind.trainer.config.schema import FULL_SIZE, SIGLIP, SMALL_HIDDEN, SMALL_SIZE

SMALL_PIXELS = 128  # images up to this size may gain nothing from the full size
MEASURED_IMAGES = 25
MANY_FOR_A_CPU = 10_000  # images; above it a CPU gets the small size and fewer steps

BATCH = 128
MIN_BATCH = 16
MIN_STEPS_PER_EPOCH = 4

EPOCHS = 30
MIN_EPOCHS = 5
MAX_EPOCHS = 200
MIN_STEPS = 450
MAX_CPU_STEPS = 2500


def has_gpu() -> bool:
    return torch.cuda.is_available()


def fitting_settings(dataset: Dataset, *, gpus: int) -> dict[str, Any]:
    """Config values by dotted key."""
    images = len(dataset)
    batch = _batch_size(images, ranks=max(1, gpus))
    steps_per_epoch = max(1, images // batch)
    epochs = min(MAX_EPOCHS, max(EPOCHS, math.ceil(MIN_STEPS / steps_per_epoch)))
    settings = {
        "model.backbone": "auto",
        "model.image_size": "auto" if _median_side(dataset) <= SMALL_PIXELS else FULL_SIZE,
        "data.cached_views": "auto",
        "train.batch_size": batch,
        "train.epochs": epochs,
    }
    if gpus:
        return settings | {"model.trial_backbones": ["facebook/dinov2-base", SIGLIP]}

    settings["model.hidden_size"] = SMALL_HIDDEN  # the papers' heads would be half of a step
    if images > MANY_FOR_A_CPU:
        settings["model.image_size"] = SMALL_SIZE
        settings["train.epochs"] = max(MIN_EPOCHS, min(epochs, MAX_CPU_STEPS // steps_per_epoch))
    return settings


def _batch_size(images: int, ranks: int) -> int:
    """A multiple of the ranks, with two images or more for each."""
    batch = min(images, BATCH, max(MIN_BATCH, images // MIN_STEPS_PER_EPOCH))
    return max(2, batch // ranks) * ranks


def _median_side(dataset: Dataset) -> float:
    """The shorter side of a typical image, in pixels."""
    rows = np.linspace(0, len(dataset) - 1, min(len(dataset), MEASURED_IMAGES), dtype=int)
    levels = dataset.manifest.levels
    images = (decode(dataset.read(row), levels=levels, allow_partial=True) for row in rows.tolist())
    return statistics.median(min(image.size) for image in images)
