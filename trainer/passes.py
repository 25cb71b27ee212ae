"""Passes over a rank's images that change nothing. All ranks call them together."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from newkind.core.progress import progress
from newkind.trainer.model.backbone import Tail
from newkind.trainer.model.network import Classifier, Student, unit
from newkind.trainer.model.readout import Readout
from newkind.trainer.runtime.distributed import World


@torch.no_grad()
def map_tokens(
    work: Callable[[Tensor], Tensor],
    blocks: Iterator[Tensor],
    shape: tuple[int, ...],
    world: World,
    name: str | None = None,
) -> Tensor:
    """The results for all blocks, end to end on the CPU. A name shows progress."""
    results = torch.empty(shape)
    done = 0
    with progress(name, shape[0]) if name else nullcontext() as task:
        for tokens in world.in_lockstep(blocks):
            results[done : done + len(tokens)] = work(tokens.float())
            done += len(tokens)
            if task:
                task.advance(len(tokens))
    return results


def embed(
    tail: Tail | Readout,
    blocks: Iterator[Tensor],
    images: int,
    world: World,
    name: str | None = None,
) -> Tensor:
    """[images, D] of unit length."""
    return map_tokens(lambda tokens: unit(tail(tokens)), blocks, (images, tail.width), world, name)


def gathered(rows: np.ndarray, features: Tensor, world: World) -> Tensor:
    """All ranks' features, in the order of their rows."""
    all_rows = np.concatenate(world.all_gather_object(rows))
    all_features = np.concatenate(world.all_gather_object(features.numpy()))
    return torch.from_numpy(all_features[np.argsort(all_rows)])


@torch.no_grad()
def nearest_prototypes(
    model: Classifier | Student, blocks: Iterator[Tensor], world: World
) -> np.ndarray:
    """[n] the cluster with each image's best score."""
    best: list[int] = []
    for tokens in world.in_lockstep(blocks):
        best += model.scores(unit(model.tail(tokens.float()))).argmax(dim=1).tolist()
    return np.array(best, int)
