"""A finished run on packed photos that a test has just written."""

import numpy as np
from PIL import Image

from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from tests.runs.synthetic import old_and_new, write_run


def noise(seed, size=(48, 32)):
    pixels = np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def run_of(pile, run, *, paths=None):
    """Pack `pile`. Its images go to two new classes in turn. `paths` renames the items."""
    pack(None, pile, run / "shards")
    dataset = Dataset(run / "shards")
    prototypes = np.eye(2, 8, dtype=np.float32)
    names = [dataset.path(row) for row in range(len(dataset))]
    write_run(
        *(run, prototypes[np.arange(len(dataset)) % 2], dataset.labels, prototypes),
        old_and_new([], [0, 1]),
        paths=[paths(name) for name in names] if paths else names,
        digests=dataset.digests,
        shards="shards",
    )
    return run
