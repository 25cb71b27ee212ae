"""Pascal VOC: an XML file for each image. CVAT adds attributes, and roLabelImg turned boxes."""

import math
import posixpath
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from newkind.core.tables import parse_number
from newkind.datasets.problems import NO_BOX, Cause
from newkind.datasets.readers.entries import Document, Entry, label_among
from newkind.datasets.readers.regions import Region

_SHAPES = ("bndbox", "robndbox", "polygon", "attributes")


def recognises(document: Document) -> bool:
    return document.xml.tag == "annotation"


def read(document: Document) -> Iterator[Entry]:
    root = document.xml
    name = root.findtext("filename") or posixpath.basename(document.name).rpartition(".")[0]
    entry = Entry(name, where=document.name)
    frame = (root.findtext("size/width"), root.findtext("size/height"))
    if root.find("object") is None:
        yield entry._replace(problem=NO_BOX)
    for thing in root.iterfind("object"):
        attributes = {part.tag: part.text for part in thing if part.tag not in _SHAPES}
        for attribute in thing.iterfind("attributes/attribute"):
            attributes[attribute.findtext("name", "")] = attribute.findtext("value")
        own_label = (attributes.pop("name", None) or "").strip()
        rotation = attributes.pop("rotation", None)
        score = attributes.pop("score", None) or attributes.pop("confidence", None)
        item = entry._replace(
            label=label_among(own_label, attributes, document),
            score=parse_number(score) if score else None,
        )
        region = _region(thing, rotation, frame)
        if region:
            yield item._replace(region=region)
        else:
            yield item.failing(Cause.OTHER_SHAPE, f"an object of {document.name} has no <bndbox>")


def _region(thing: Element, rotation: str | None, frame: tuple) -> Region | None:
    def numbers(shape: str, *names: str) -> list[float]:
        return [parse_number(thing.findtext(f"{shape}/{name}", "")) for name in names]

    if thing.find("robndbox") is not None:
        *box, radians = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        return Region.of(box, "cxcywh", frame).turned(math.degrees(radians))
    if thing.find("bndbox") is not None:
        corners = numbers("bndbox", "xmin", "ymin", "xmax", "ymax")
        return Region.of(corners, "xyxy", frame).turned(rotation)
    return None
