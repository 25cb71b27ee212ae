"""COCO (cocodataset.org/#format-data), with what CVAT and COCO Camera Traps add to it."""

from collections.abc import Iterator
from itertools import chain

from newkind.datasets.problems import NO_BOX, Cause
from newkind.datasets.readers.entries import Document, Entry, label_among
from newkind.datasets.readers.formats import megadetector
from newkind.datasets.readers.predictions import author_of
from newkind.datasets.readers.regions import Region

_NO_CATEGORY = ("None", "-1")
_USED_FIELDS = {"id", "image_id", "category_id", "bbox", "area", "iscrowd", "segmentation"}
_USED_FIELDS |= {"attributes", "rotation", "score", "confidence", "source"}


def recognises(document: Document) -> bool:
    match document.json:
        case {"images": [dict(), *_] | []}:
            return not megadetector.recognises(document)
    return False


def read(document: Document) -> Iterator[Entry]:
    content = document.json
    images = {str(image["id"]): image for image in content["images"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have the same id")
    names = {str(c["id"]): str(c["name"]) for c in content.get("categories") or []}
    annotations = content.get("annotations") or []
    has_boxes = any(a.get("bbox") or a.get("segmentation") for a in annotations)
    no_box = NO_BOX if has_boxes else None
    only_crowds = all(annotation.get("iscrowd") for annotation in annotations)

    unannotated = dict(images)
    for number, annotation in enumerate(annotations, 1):
        where = f"annotation {number} of {document.name}"
        image_id = str(annotation["image_id"])
        category = str(annotation.get("category_id"))
        if image_id not in images:
            entry = Entry(f"image {image_id}", names.get(category, ""))
            yield entry.failing(Cause.BAD_ANNOTATION, f"{where} names an image that is not listed")
            continue
        unannotated.pop(image_id, None)
        image = images[image_id]

        fields = (annotation.get("attributes") or {}) | annotation
        attributes = {name: value for name, value in fields.items() if name not in _USED_FIELDS}
        score = fields.get("score", fields.get("confidence"))
        entry = _entry_of(image, where, document)._replace(
            label=label_among(names.get(category, ""), attributes, document),
            score=None if score is None else float(score),
            author=author_of(fields.get("source")),
        )
        # CVAT, which gives every shape `occluded`, marks each mask as a crowd.
        if annotation.get("iscrowd") and not (only_crowds or "occluded" in attributes):
            yield entry.failing(Cause.CROWD, f"{where} is a crowd, not one object")
        elif document.labelled and category not in names and category not in _NO_CATEGORY:
            reason = f"{where} has the category {category}, which is not listed"
            yield entry.failing(Cause.BAD_ANNOTATION, reason)
        elif annotation.get("bbox") or annotation.get("segmentation"):
            yield _with_region(entry, fields, (image.get("width"), image.get("height")))
        else:
            yield entry._replace(problem=no_box)

    for image_id, image in unannotated.items():
        entry = _entry_of(image, f"image {image_id} of {document.name}", document)
        yield entry._replace(problem=no_box)


def _entry_of(image: dict, where: str, document: Document) -> Entry:
    named = document.reading.group_column
    field = next((name for name in (named, "group", "seq_id") if name and name in image), None)
    if field is None or image[field] is None:
        return Entry(image["file_name"], where=where)
    document.usage.columns["group"] = field
    if field == named:
        document.usage.flags.add("group_column")
    return Entry(image["file_name"], group=str(image[field]), where=where)


def _with_region(entry: Entry, fields: dict, frame: tuple) -> Entry:
    try:
        if fields.get("bbox"):
            region = Region.of(fields["bbox"], "xywh", frame).turned(fields.get("rotation"))
        elif isinstance(fields["segmentation"], list):
            region = Region.around(list(chain(*fields["segmentation"])), frame)
        else:
            return entry.failing(Cause.OTHER_SHAPE, f"{entry.where} is a mask with no `bbox`")
    except (ValueError, TypeError):
        return entry.failing(Cause.BAD_ANNOTATION, f"the box of {entry.where} is not four numbers")
    return entry._replace(region=region)
