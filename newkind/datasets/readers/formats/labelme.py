"""LabelMe: a JSON file for each image, with `shapes`, or with `flags` that label it whole."""

import math
from collections.abc import Iterator
from itertools import chain

from newkind.datasets.problems import NO_BOX, Cause
from newkind.datasets.readers.entries import Document, Entry, label_among, with_labels
from newkind.datasets.readers.regions import Region


def recognises(document: Document) -> bool:
    match document.json:
        case {"shapes": list(), "imagePath": _}:
            return True
    return False


def read(document: Document) -> Iterator[Entry]:
    content = document.json
    entry = Entry(content["imagePath"], where=document.name)
    frame = (content.get("imageWidth"), content.get("imageHeight"))
    flags = [name for name, is_set in (content.get("flags") or {}).items() if is_set]
    if not content["shapes"]:
        yield with_labels(entry, flags, document) if flags else entry._replace(problem=NO_BOX)
    elif flags:
        document.usage.ignored.add("flags")

    for shape in content["shapes"]:
        attributes = (shape.get("flags") or {}) | (shape.get("attributes") or {})
        label = label_among(shape["label"], attributes, document)
        score = shape.get("score")
        item = entry._replace(label=label, score=None if score is None else float(score))
        kind = shape.get("shape_type") or "polygon"
        if kind == "circle":
            centre, edge = shape["points"]
            diameter = 2 * math.dist(centre, edge)
            yield item._replace(region=Region.of((*centre, diameter, diameter), "cxcywh", frame))
        elif kind in ("rectangle", "polygon", "mask", "rotation", "oriented_rectangle"):
            yield item._replace(region=Region.around(list(chain(*shape["points"])), frame))
        else:
            yield item.failing(Cause.OTHER_SHAPE, f"its shape is {kind!r}, with no area")
