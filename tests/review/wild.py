"""A camera trap's run on real files, with something for each class tool to put right.

Deer and fox are old. Cluster 2 holds the boars and the hares together, cluster 3 the crows, and
training missed the owls.
"""

import csv

import numpy as np
from PIL import ExifTags, Image

from newkind.core.boxes import Box, item_name, split_name
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs.results import Block, write_part, write_summary
from tests.runs.synthetic import means, old_and_new, unit, write_run

SIZES = {"deer": 60, "fox": 60, "boar": 40, "hare": 30, "crow": 30, "owl": 30}
OLD = ("deer", "fox")
LABELLED = 20  # of each old class
BOXES = (Box(0, 0, 32, 32), Box(32, 0, 32, 32))


def species(image):
    """The truth, from an image of a reply or from a path."""
    path = image if isinstance(image, str) else image["path"]
    return path.split("/")[-1].split("_")[0]


def write_wild(root, *, boxes):
    """With `boxes`, a photo has two of them, and two photos make a burst."""
    _write_photos(root, boxes)
    pack(root / "labels.csv", root / "pile.csv", root / "run/shards")
    dataset = Dataset(root / "run/shards")
    paths = [dataset.path(row) for row in range(len(dataset))]
    truth = np.array([list(SIZES).index(species(path)) for path in paths])
    random = np.random.default_rng(0)
    centres = random.normal(size=(len(SIZES), 48))
    centres[[2, 4]] += 0.7 * centres[[0, 1]]  # so that there are pairs to ask about
    embeddings = unit(centres[truth] + 0.4 * random.normal(size=(len(truth), 48)))
    prototypes = means(embeddings, np.array([0, 1, 2, 2, 3, 4])[truth])[:4]
    results, _ = write_run(
        root / "run",
        embeddings,
        dataset.labels,
        prototypes,
        old_and_new(OLD, [2, 3]),
        paths=paths,
        digests=dataset.digests,
        shards=str(root / "run/shards"),
    )
    _add_groups_and_held_out(results, [_burst(path) for path in paths] if boxes else paths)
    return root / "run"


def _write_photos(root, boxes):
    tables = {"labels.csv": [], "pile.csv": []}
    random = np.random.default_rng(0)
    per_photo = len(BOXES) if boxes else 1
    for name, size in SIZES.items():
        for n in range(size // per_photo):
            site = "north" if n // 2 % 2 else "south"
            path = f"{site}/{name}_{n:02d}.jpg"
            (root / site).mkdir(exist_ok=True)
            exif = Image.Exif()
            taken = f"2024:03:{n // 2 + 1:02d} 23:59:00"
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
            pixels = random.integers(256, size=(32, 32 * per_photo, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / path, exif=exif)
            is_labelled = name in OLD and n < LABELLED // per_photo
            row = {"path": path, "label": name} if is_labelled else {"path": path}
            row["weather"] = "Rain" if n % 5 == 0 else "dry"
            rows = [row | box._asdict() for box in BOXES] if boxes else [row]
            tables["labels.csv" if is_labelled else "pile.csv"] += rows
    for name, rows in tables.items():
        with (root / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)


def _burst(name):
    path, box = split_name(name)
    return item_name(f"{species(path)}_{int(path[-6:-4]) // 2}", box)


def _add_groups_and_held_out(results, bursts):
    groups = np.unique(bursts, return_inverse=True)[1]
    grouped = len(set(bursts)) < len(bursts)
    for part, block in enumerate(list(results.blocks())):
        images = block.images.copy()
        images["held_out"] = (images["label"] >= 0) & (images["row"] // 4 % 2 == 0)
        own = groups[block.images["row"]]
        block = Block(images, block.paths, block.embeddings, own, block.embeddings)
        write_part(results.run, part, block, grouped=grouped)
    summary = results.summary.model_copy(update={"grouped": grouped, "pooled": grouped})
    write_summary(results.run, summary, results.prototypes)
