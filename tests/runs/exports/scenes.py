"""A finished run whose pile has boxes, a turned photo, and a file that no browser shows."""

import numpy as np
from PIL import ExifTags, Image

from newkind.core.boxes import Box, item_name
from newkind.datasets.shard_index import digest_of
from tests.runs.synthetic import old_and_new, write_run

COLOURS = {"test": (220, 30, 30), 'a & "b"': (30, 200, 30), "new-002": (30, 30, 220)}
RED, GREEN, BLUE = COLOURS
ITEMS = {  # every picture is 60 x 40 when upright
    "shelf.png": {Box(2, 10, 20, 15): RED, Box(30, 5, 20, 25): BLUE},
    "deep/turned é.jpg": {Box(0, 0, 32, 16): BLUE},
    "scan.tif": {None: RED},
    "whole.jpg": {None: BLUE},
}


def write_scenes(root):
    for path, items in ITEMS.items():
        image, exif = Image.new("RGB", (60, 40), "grey"), Image.Exif()
        for box, label in items.items():
            x, y, width, height = box or (0, 0, 60, 40)
            image.paste(COLOURS[label], (x, y, x + width, y + height))
        if "turned" in path:
            image, exif[ExifTags.Base.Orientation] = image.rotate(90, expand=True), 6
        (file := root / "pile" / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(file, exif=exif)

    labels = {
        item_name(p, box): label for p, items in ITEMS.items() for box, label in items.items()
    }
    prototypes = np.eye(3, 8, dtype=np.float32)
    embeddings = prototypes[[list(COLOURS).index(label) for label in labels.values()]]
    clusters = old_and_new([RED, GREEN], [2])
    digests = [
        digest_of((root / "pile" / path).read_bytes(), box) for path in ITEMS for box in ITEMS[path]
    ]
    write_run(
        *(root / "run", embeddings, np.full(len(labels), -1), prototypes, clusters),
        paths=[*labels],
        digests=np.array(digests, np.uint64),
    )
    return root / "run"


def assert_colour(image, label):
    assert np.abs(np.mean(image.convert("RGB"), axis=(0, 1)) - COLOURS[label]).max() < 12
