"""Running the frozen blocks on images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from newkind.trainer.data.prefetch import prefetched
from newkind.trainer.data.views import Views
from newkind.trainer.model.backbone import Prefix

CPU_TOKENS = 2048  # a pass of about this many tokens stays in a CPU's cache
BLOCK_IMAGES = 128


@dataclass(frozen=True)
class Encoder:
    views: Views
    prefix: Prefix
    device: torch.device
    bf16: bool
    workers: int

    @cached_property
    def token_shape(self) -> tuple[int, int]:
        """[T, D] of one view."""
        size = self.views.preprocessing.size
        with torch.no_grad():
            blank = torch.zeros(1, size, size, 3, dtype=torch.uint8, device=self.device)
            _, tokens, width = self.prefix(blank).shape
        return tokens, width

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        """uint8 [b, S, S, 3] -> [b, T, D]."""
        at_once = len(images)
        if self.device.type == "cpu":
            at_once = max(1, CPU_TOKENS // self.token_shape[0])
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return torch.cat([self.prefix(part) for part in images.split(at_once)])

    def numbered_views(self, jobs: Sequence[tuple[np.ndarray, int]]) -> Iterator[Tensor]:
        """The tokens of each (rows, view number)."""
        prepare = partial(_numbered, self.views)
        return map(self.encode, prefetched(prepare, jobs, workers=self.workers, device=self.device))

    def centre_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        return self.numbered_views([(block, 0) for block in blocks(rows)])


def blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BLOCK_IMAGES] for start in range(0, len(rows), BLOCK_IMAGES)]


def _numbered(views: Views, job: tuple[np.ndarray, int]) -> np.ndarray:
    return views.numbered(*job)
