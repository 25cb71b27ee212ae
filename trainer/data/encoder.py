"""Running the frozen blocks on images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from newkind.datasets.joined import Images
from newkind.trainer.data.prefetch import prefetched
from newkind.trainer.data.stream import ImageFile, in_order
from newkind.trainer.data.views import Views
from newkind.trainer.model.backbone import Prefix

CPU_TOKENS = 2048  # a pass of about this many tokens stays in a CPU's cache
BLOCK_IMAGES = 128


class Request(NamedTuple):
    rows: np.ndarray
    views: list[int]  # the numbers of the views that are wanted of them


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
        with torch.no_grad():
            _, tokens, width = self.prefix(self.blank_images(1)).shape
        return tokens, width

    @cached_property
    def exact(self) -> "Encoder":
        """This encoder in fp32, which gives the tokens that the served model computes."""
        return replace(self, bf16=False) if self.bf16 else self

    def blank_images(self, count: int) -> Tensor:
        size = self.views.preprocessing.size
        return torch.zeros(count, size, size, 3, dtype=torch.uint8, device=self.device)

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        """uint8 [b, S, S, 3] -> [b, T, D]."""
        at_once = len(images)
        if self.device.type == "cpu":
            at_once = max(1, CPU_TOKENS // self.token_shape[0])
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return torch.cat([self.prefix(part) for part in images.split(at_once)])

    def pixels(self, jobs: Sequence[tuple[np.ndarray, int]]) -> Iterator[Tensor]:
        """The images for each (rows, view number). Neighbours with the same rows decode once."""
        wanted: list[Request] = []
        for rows, view in jobs:
            if not wanted or not np.array_equal(wanted[-1].rows, rows):
                wanted.append(Request(rows, []))
            wanted[-1].views.append(view)
        stacks = prefetched(
            partial(_lasting, self.views),
            _read(self.views.dataset, wanted),
            workers=min(self.workers, len(wanted)),
            device=self.device,
        )
        return (images for stack in stacks for images in stack)

    def centre_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        """The tokens of the rows' centre crops, in blocks of [n, T, D]."""
        return map(self.encode, self.pixels([(block, 0) for block in blocks(rows)]))


def blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BLOCK_IMAGES] for start in range(0, len(rows), BLOCK_IMAGES)]


def _read(images: Images, wanted: list[Request]) -> Iterator[tuple[list[ImageFile], list[int]]]:
    """Requests that follow each other in the shards are read in one pass."""
    if not wanted:
        return
    turns = [at for at in range(1, len(wanted)) if wanted[at].rows[0] <= wanted[at - 1].rows[-1]]
    for start, stop in pairwise([0, *turns, len(wanted)]):
        samples = in_order(images, np.concatenate([rows for rows, _ in wanted[start:stop]]))
        for rows, views in wanted[start:stop]:
            yield list(islice(samples, len(rows))), views


def _lasting(views: Views, job: tuple[list[ImageFile], list[int]]) -> np.ndarray:
    return views.lasting(*job)
