"""The images that a round brought along from earlier rounds, which its results leave out.

A round on a capture sees little of the earlier classes but their odd members. Calibrated on those
alone, it would find ordinary traffic unfamiliar and drifted.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from newkind.core.atomic import replacing
from newkind.runs.files import RESULTS
from newkind.runs.results import Results


def write_carried(run: Path, part: int, embeddings: np.ndarray, groups: np.ndarray) -> None:
    """Save one rank's."""
    with replacing(_file(run, part)) as aside, aside.open("wb") as file:
        np.savez(file, embeddings=embeddings, groups=groups)


def read_carried(results: Results) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Embeddings [n, D] and groups [n], a part at a time."""
    for part in range(results.summary.parts):
        if (file := _file(results.run, part)).exists():
            with np.load(file) as arrays:
                yield arrays["embeddings"], arrays["groups"]


def _file(run: Path, part: int) -> Path:
    return run / RESULTS / f"part-{part:05d}.carried.npz"
