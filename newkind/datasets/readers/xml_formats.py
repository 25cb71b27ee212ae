"""Pascal VOC, with a file for each image, and "CVAT for images 1.1", with one for all."""

import posixpath
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from newkind.core.errors import UserError
from newkind.datasets.readers.entries import NO_BOX, Document, Entry, Reading, Region, with_labels


def read(document: Document, reading: Reading) -> Iterator[Entry]:
    root = ElementTree.fromstring(document.text(reading) if reading.encoding else document.data())
    if root.tag == "annotation":
        return _voc(root, document)
    if root.tag == "annotations" and root.find("track") is None:
        return _cvat(root, document)
    raise UserError(
        f'{document.name} is neither Pascal VOC nor "CVAT for images". Export one of those.'
    )


def _voc(root: ElementTree.Element, document: Document) -> Iterator[Entry]:
    name = root.findtext("filename") or posixpath.basename(document.name).rpartition(".")[0]
    entry = Entry(name, where=document.name)
    frame = [root.findtext(f"size/{side}") for side in ("width", "height")]
    if root.find("object") is None:
        yield entry._replace(skipped=NO_BOX)
    for thing in root.iterfind("object"):
        corners = [thing.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
        yield entry._replace(
            label=thing.findtext("name", "").strip(), region=Region.of(corners, "xyxy", frame)
        )


def _cvat(root: ElementTree.Element, document: Document) -> Iterator[Entry]:
    """Tags label whole images. A file that has shapes is read for those."""
    has_shapes = any(part.tag != "tag" for part in root.iterfind("image/*"))
    for image in root.iterfind("image"):
        entry = Entry(image.attrib["name"], where=f"image {image.get('id')} of {document.name}")
        frame = image.get("width"), image.get("height")
        shapes = [part for part in image if part.tag != "tag"]
        if not shapes:
            entry = with_labels(entry, [tag.attrib["label"] for tag in image], document)
            yield entry._replace(skipped=NO_BOX * has_shapes)
        for shape in shapes:
            item = entry._replace(label=shape.attrib["label"])
            if shape.tag == "polygon":
                outline = re.split("[,;]", shape.attrib["points"])
                yield item._replace(region=Region.around(outline, frame))
            elif shape.tag == "box" and not float(shape.get("rotation", 0)):
                corners = [shape.get(edge) for edge in ("xtl", "ytl", "xbr", "ybr")]
                yield item._replace(region=Region.of(corners, "xyxy", frame))
            else:
                yield item._replace(lost="its shape is not an upright box or a polygon")
