"""What `collect` makes of some files, without packing them."""

import json

from newkind.datasets.inputs import collect
from newkind.datasets.readers.entries import Reading
from tests.datasets.folders import picture, put

# Two boxes of a 100 x 50 image.
BOXES = {(10, 5, 20, 10): "no", (50, 20, 40, 30): "dog"}


def coco(boxes=BOXES, name="a.png", size=(100, 50)):
    return {
        "images": [
            {"id": 1, "file_name": name, "width": size[0], "height": size[1]},
            {"id": 2, "file_name": "b.png"},
        ],
        "annotations": [{"image_id": 1, "category_id": n, "bbox": b} for n, b in enumerate(boxes)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(boxes.values())],
    }


VOC = "".join(
    f"<object><name>{name}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax>"
    f"<ymax>{y + h}</ymax></bndbox></object>"
    for (x, y, w, h), name in BOXES.items()
)


def write(root, files):
    """A number stands for a 100 x 50 picture, and a dict or list for JSON."""

    def content(value):
        if isinstance(value, int):
            return picture(value, size=(100, 50))
        value = value if isinstance(value, str | bytes) else json.dumps(value)
        return value.encode() if isinstance(value, str) else value

    put(root, {"pile/p.png": picture(0)} | {name: content(v) for name, v in files.items()})


def listed(root, labelled, unlabelled="pile", keep_going=False, **reading):
    sides = labelled and str(root / labelled), str(root / unlabelled)
    with collect(*sides, Reading(**reading), keep_going=keep_going) as inputs:
        return inputs


def labels(root, *sides, **reading):
    """Path -> label, but for the standing pile."""
    found = {item.path: item.label for item in listed(root, *sides, **reading).items}
    return {path: label for path, label in found.items() if path != "p.png"}
