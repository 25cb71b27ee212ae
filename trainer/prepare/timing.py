"""How long the backbone takes on this machine."""

import time
from collections.abc import Callable

import torch

from newkind.trainer.data.encoder import Encoder
from newkind.trainer.model.backbone import Tail

CPU_IMAGES = 4
GPU_IMAGES = 128
STEP_OVER_TAIL = 2.3  # a whole step, over the tail's forward and backward pass; measured on a CPU


def seconds_per_image(encoder: Encoder) -> float:
    """For one image through the frozen blocks."""
    count = CPU_IMAGES if encoder.device.type == "cpu" else GPU_IMAGES
    images = encoder.blank_images(count)
    return _seconds(lambda: encoder.encode(images), encoder.device) / count


def seconds_per_step(encoder: Encoder, tail: Tail, batch_size: int) -> float:
    """For one training step on cached views."""
    tokens = encoder.encode(encoder.blank_images(1)).float().repeat(2 * batch_size, 1, 1)
    seconds = _seconds(lambda: tail(tokens).sum().backward(), encoder.device)
    tail.zero_grad()
    return STEP_OVER_TAIL * seconds


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The second of two runs, since the first warms up."""
    for _ in range(2):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
    return time.perf_counter() - began
