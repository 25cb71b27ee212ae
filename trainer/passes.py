"""Passes over a rank's images that change nothing. All ranks call them together."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .job import Job
from .model.network import Student, unit
from .progress import Progress


@torch.no_grad()
def embed(job: Job, blocks: Iterator[Tensor], images: int, task: str | None = None) -> Tensor:
    """Run blocks of tokens through the tail: [images, D] on the CPU."""
    embeddings, done = torch.empty(images, job.tail.width), 0
    progress = job.progress if task else Progress(quiet=True)
    with progress.task(task or "", images) as advance:
        for tokens in job.ranks.together(blocks):
            embeddings[done : done + len(tokens)] = unit(job.tail(tokens.float()))
            done += len(tokens)
            advance(len(tokens))
    return embeddings


def gathered(job: Job, rows: np.ndarray, features: Tensor) -> Tensor:
    """All ranks' features, in the order of their rows."""
    all_rows, parts = zip(*job.ranks.collect((rows, features.numpy())), strict=True)
    return torch.from_numpy(np.concatenate(parts)[np.argsort(np.concatenate(all_rows))])


@torch.no_grad()
def nearest_prototypes(job: Job, student: Student, rows: np.ndarray) -> np.ndarray:
    """Each row's best prototype, judged on the feed's centre view."""
    best: list[int] = []
    for tokens in job.ranks.together(job.open_feed().centre_views(rows)):
        best += student.classifier(unit(student.tail(tokens.float()))).argmax(dim=1).tolist()
    return np.array(best, int)
