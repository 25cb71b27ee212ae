"""Running the frozen blocks on images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice, pairwise

import numpy as np
import torch
from torch import Tensor

from newkind.datasets.joined import Images
from newkind.trainer.data.prefetch import prefetched
from newkind.trainer.data.stream import Sample, in_order
from newkind.trainer.data.views import Views
from newkind.trainer.model.backbone import Prefix

CPU_TOKENS = 2048  # a pass of about this many tokens stays in a CPU's cache
BLOCK_IMAGES = 128

Block = tuple[np.ndarray, list[int]]  # rows, and the numbers of the views wanted of them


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
        """The tokens of each (rows, view number). Neighbours with the same rows decode once."""
        same_rows = (list(group) for _, group in groupby(jobs, lambda job: job[0].tobytes()))
        wanted = [(group[0][0], [view for _, view in group]) for group in same_rows]
        stacks = prefetched(
            partial(_lasting, self.views),
            _read(self.views.dataset, wanted),
            workers=min(self.workers, len(wanted)),
            device=self.device,
        )
        return (self.encode(images) for stack in stacks for images in stack)

    def centre_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        return self.numbered_views([(block, 0) for block in blocks(rows)])


def blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BLOCK_IMAGES] for start in range(0, len(rows), BLOCK_IMAGES)]


def _read(images: Images, wanted: list[Block]) -> Iterator[tuple[list[Sample], list[int]]]:
    """Blocks that follow each other in the shards are read in one pass."""
    turns = [at for at in range(1, len(wanted)) if wanted[at][0][0] <= wanted[at - 1][0][-1]]
    for start, stop in pairwise([0, *turns, len(wanted)] if wanted else []):
        samples = in_order(images, np.concatenate([rows for rows, _ in wanted[start:stop]]))
        for rows, views in wanted[start:stop]:
            yield list(islice(samples, len(rows))), views


def _lasting(views: Views, job: tuple[list[Sample], list[int]]) -> np.ndarray:
    return views.lasting(*job)
