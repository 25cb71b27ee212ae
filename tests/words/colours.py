"""A run on plain colours, whose paths do not name them."""

import numpy as np
from PIL import Image

from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs.run import Run
from tests.runs.synthetic import old_and_new, unit, write_run

BLUE = [f"b/{n}.png" for n in range(12)]
YELLOW = [f"top shelf/{n}.png" for n in range(12)]
WHITE = [f"w/{n}.png" for n in range(18)]
BLACK = [f"k/{n}.png" for n in range(6)]


def write_colour_run(root, old_names=("red", "green")):
    """Red and green are labelled. Cluster 2 is blue, 3 yellow, and 4 white with some black."""
    clusters = {}
    for cluster, colour, side, paths in [
        (sorted(old_names).index(old_names[0]), "red", "known", _labelled(old_names[0])),
        (sorted(old_names).index(old_names[1]), "green", "known", _labelled(old_names[1])),
        (2, "blue", "pile", BLUE),
        (3, "yellow", "pile", YELLOW),
        (4, "white", "pile", WHITE),
        (4, "black", "pile", BLACK),
    ]:
        for n, path in enumerate(paths):
            image = Image.new("RGB", (48, 48), colour)
            image.putpixel((n, 0), (99, 99, 99))
            (root / side / path).parent.mkdir(parents=True, exist_ok=True)
            image.save(root / side / path)
            clusters[path] = cluster
    pack(root / "known", root / "pile", root / "shards")

    dataset = Dataset(root / "shards")
    paths = [dataset.path(row) for row in range(len(dataset))]
    prototypes = np.eye(5, 16, dtype=np.float32)
    noise = 0.1 * np.random.default_rng(0).normal(size=(len(paths), 16))
    write_run(
        root / "run",
        unit(prototypes[[clusters[path] for path in paths]] + noise),
        dataset.labels,
        prototypes,
        old_and_new(dataset.classes, [2, 3, 4]),
        paths=paths,
        digests=dataset.digests,
        shards=str(root / "shards"),
    )
    Run(root / "run").write_report()
    return root / "run"


def _labelled(name):
    return [f"{name}/{n}.png" for n in range(4)]
