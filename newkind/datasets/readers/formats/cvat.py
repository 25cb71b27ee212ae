"""CVAT for images 1.1: one XML file for all images."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from newkind.datasets.problems import NO_BOX, Cause
from newkind.datasets.readers.entries import Document, Entry, label_among, with_labels
from newkind.datasets.readers.regions import Region


def recognises(document: Document) -> bool:
    return document.xml.tag == "annotations" and document.xml.find("track") is None


def read(document: Document) -> Iterator[Entry]:
    """Tags label whole images. A file that has shapes is read for those."""
    root = document.xml
    has_shapes = any(part.tag != "tag" for part in root.iterfind("image/*"))
    if has_shapes and root.find("image/tag") is not None:
        document.usage.ignored.add("tags")
    # A project's export has a folder for each subset, and names are unique only within one.
    is_project = root.find("meta/project") is not None
    has_subsets = is_project or len({image.get("subset") for image in root.iterfind("image")}) > 1

    for image in root.iterfind("image"):
        name = image.attrib["name"]
        if has_subsets and image.get("subset"):
            name = f"{image.get('subset')}/{name}"
        entry = Entry(name, where=f"image {image.get('id')} of {document.name}")
        shapes = [part for part in image if part.tag != "tag"]
        if not shapes:
            labels = filter(None, (_label(tag, document) for tag in image))
            entry = with_labels(entry, labels, document)
            yield entry._replace(problem=NO_BOX) if has_shapes else entry
        for shape in shapes:
            item = entry._replace(label=_label(shape, document))
            region = _region(shape, (image.get("width"), image.get("height")))
            if region:
                yield item._replace(region=region)
            else:
                yield item.failing(Cause.OTHER_SHAPE, f"its shape is {shape.tag!r}, with no area")


def _label(shape: Element, document: Document) -> str:
    attributes = {part.attrib["name"]: part.text for part in shape.iterfind("attribute")}
    if shape.get("source") == "auto":
        document.usage.remarks.add(
            "Some shapes were first drawn by a model (source=auto). They count as checked."
        )
    return label_among(shape.attrib["label"], attributes, document)


def _region(shape: Element, frame: tuple) -> Region | None:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    match shape.tag:
        case "box":
            region = Region.of(numbers("xtl", "ytl", "xbr", "ybr"), "xyxy", frame)
        case "ellipse":
            x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
            region = Region.of((x, y, 2 * x_radius, 2 * y_radius), "cxcywh", frame)
        case "mask":
            region = Region.of(numbers("left", "top", "width", "height"), "xywh", frame)
        case "polygon":
            return Region.around(re.split("[,;]", shape.attrib["points"]), frame)
        case _:
            return None
    return region.turned(shape.get("rotation"))
