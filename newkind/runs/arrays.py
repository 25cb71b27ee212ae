"""Saving an array so that a crash leaves all of it or none."""

from pathlib import Path

import numpy as np

from newkind.core.atomic import replacing


def save_array(path: Path, array: np.ndarray) -> None:
    with replacing(path) as aside, aside.open("wb") as file:
        np.save(file, array)
