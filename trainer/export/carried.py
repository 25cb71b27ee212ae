"""The images that a round brought along from earlier rounds, which its results leave out.

A round on a capture sees little of the earlier classes but their odd members. Calibrated on those
alone, it would find ordinary traffic unfamiliar and drifted.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from newkind.core.atomic import replacing
from newkind.runs.history import read_rounds
from newkind.runs.results import FOLDER, Results


def write_carried(
    run: Path, part: int, previous: Path, digests: np.ndarray, embeddings: np.ndarray
) -> None:
    """Save one rank's, each in the group that its own round gave it."""
    wanted, group_of = set(digests.tolist()), {}
    rounds = read_rounds(previous)
    for number, each in enumerate(rounds):
        for block in each.results.blocks():
            for digest, group in zip(block.images["digest"].tolist(), block.groups, strict=True):
                if digest in wanted:  # negative, so apart from this round's groups
                    group_of[digest] = -1 - (group * len(rounds) + number)
    groups = np.array([group_of[digest] for digest in digests.tolist()], np.int64)
    with replacing(_file(run, part)) as aside, aside.open("wb") as file:
        np.savez(file, embeddings=embeddings, groups=groups)


def read_carried(results: Results) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Embeddings [n, D] and groups [n], a part at a time."""
    for part in range(results.summary.parts):
        if (file := _file(results.run, part)).exists():
            with np.load(file) as arrays:
                yield arrays["embeddings"], arrays["groups"]


def _file(run: Path, part: int) -> Path:
    return run / FOLDER / f"part-{part:05d}.carried.npz"
