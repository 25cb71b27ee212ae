"""Each item's embedding in the space that an image-text backbone shares with its text tower.

A run keeps them if its backbone is a SigLIP. They come from the pretrained weights, so training
does not change them.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from newkind.core.atomic import replacing
from newkind.features.vectors import Points
from newkind.runs.files import RESULTS
from newkind.runs.results import Results


class ImageText(NamedTuple):
    rows: np.ndarray  # [n] in this round's shards
    embeddings: Points  # [n, D] float16, unit length


def write_image_text(run: Path, part: int, rows: np.ndarray, embeddings: Points) -> None:
    """Save one rank's."""
    with replacing(_file(run, part)) as aside, aside.open("wb") as file:
        np.savez(file, rows=rows, embeddings=embeddings.astype(np.float16))


def read_image_text(results: Results) -> Iterator[ImageText]:
    """A part at a time. There are none if the run's backbone has no text tower."""
    for part in range(results.summary.parts):
        file = _file(results.run, part)
        if file.exists():
            with np.load(file) as arrays:
                yield ImageText(arrays["rows"], arrays["embeddings"])


def _file(run: Path, part: int) -> Path:
    return run / RESULTS / f"part-{part:05d}.image_text.npz"
