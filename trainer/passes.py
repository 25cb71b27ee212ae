"""Passes over a rank's images that change nothing. All ranks call them together."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from newkind.core.progress import progress
from newkind.trainer.model.backbone import Tail
from newkind.trainer.model.network import Student, unit
from newkind.trainer.runtime.distributed import World


@torch.no_grad()
def embed(
    tail: Tail, blocks: Iterator[Tensor], images: int, world: World, name: str | None = None
) -> Tensor:
    """Run blocks of tokens through the tail: [images, D] on the CPU. A name shows progress."""
    embeddings, done = torch.empty(images, tail.width), 0
    with progress(name, images) if name else nullcontext() as task:
        for tokens in world.in_lockstep(blocks):
            embeddings[done : done + len(tokens)] = unit(tail(tokens.float()))
            done += len(tokens)
            if task:
                task.advance(len(tokens))
    return embeddings


def gathered(rows: np.ndarray, features: Tensor, world: World) -> Tensor:
    """All ranks' features, in the order of their rows."""
    all_rows, parts = zip(*world.all_gather_object((rows, features.numpy())), strict=True)
    return torch.from_numpy(np.concatenate(parts)[np.argsort(np.concatenate(all_rows))])


@torch.no_grad()
def nearest_prototypes(student: Student, blocks: Iterator[Tensor], world: World) -> np.ndarray:
    best: list[int] = []
    for tokens in world.in_lockstep(blocks):
        best += student.classifier(unit(student.tail(tokens.float()))).argmax(dim=1).tolist()
    return np.array(best, int)
