"""COCO, MegaDetector's results, and which reader any other JSON file goes to."""

import json
import re
from collections.abc import Iterable, Iterator

from newkind.core.errors import UserError
from newkind.datasets import sources
from newkind.datasets.readers import label_studio, table
from newkind.datasets.readers.entries import NO_BOX, SHARES, Document, Entry, Reading, Region

TYPICAL_CONFIDENCE = 0.2  # MegaDetector 5's own advice, for a file that gives none


def read(document: Document, reading: Reading) -> Iterable[Entry]:
    text = document.text(reading)
    if sources.extension(document.name) == ".json":
        content = json.loads(text)
    else:
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        content = [_line(line, number) for number, line in lines if line.strip()]
    match content:
        case {"images": [{"file": _}, *_]}:
            return _megadetector(content, document, reading)
        case {"images": list()}:
            return _coco(content, document, reading)
        case [{"file": _, "detections": _}, *_]:
            return _megadetector({"images": content}, document, reading)
        case [{"data": dict()}, *_]:
            return label_studio.read(content, document, reading)
        case [dict(), *_]:
            return table.read_records(content, document, reading)
    raise UserError(
        f"{document.name} is not COCO, MegaDetector or Label Studio JSON, nor a list of records. "
        "Give one of those, or a CSV file with the columns path,label."
    )


def _line(text: str, number: int) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"line {number} is not JSON") from error


def _coco(content: dict, document: Document, reading: Reading) -> Iterator[Entry]:
    """cocodataset.org/#format-data. COCO Camera Traps adds `seq_id`, and may have no boxes."""
    images = {str(image["id"]): image for image in content["images"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have the same id")
    names = {str(c["id"]): str(c["name"]) for c in content.get("categories") or []}
    annotations = content.get("annotations") or []
    has_boxes = any(annotation.get("bbox") for annotation in annotations)

    def entry_of(image: dict, where: str) -> Entry:
        group = image.get(reading.group_column or "group", image.get("seq_id"))
        return Entry(image["file_name"], group="" if group is None else str(group), where=where)

    bare = dict(images)
    for number, annotation in enumerate(annotations, 1):
        where, key = f"annotation {number} of {document.name}", str(annotation["image_id"])
        category = str(annotation.get("category_id"))
        label = names.get(category, "")
        if key not in images:
            yield Entry(f"image {key}", label, lost=f"{where} names an image that is not listed")
            continue
        bare.pop(key, None)
        image = images[key]
        entry = entry_of(image, where)._replace(label=label)
        if annotation.get("iscrowd"):
            yield entry._replace(skipped=f"{where} is a crowd, not one object")
        elif annotation.get("score", 1) < (reading.min_confidence or 0):
            yield entry._replace(skipped=f"{where} has a score under --min-confidence")
        elif document.labelled and not label and category not in ("None", "-1"):
            yield entry._replace(lost=f"{where} has the category {category}, which is not listed")
        elif box := annotation.get("bbox"):
            frame = image.get("width"), image.get("height")
            try:
                yield entry._replace(region=Region.of(box, "xywh", frame))
            except (ValueError, TypeError):
                yield entry._replace(lost=f"the box of {where} is not four numbers")
        else:
            yield entry._replace(skipped=NO_BOX * has_boxes)
    for key, image in bare.items():
        yield entry_of(image, f"image {key} of {document.name}")._replace(
            skipped=NO_BOX * has_boxes
        )


def _megadetector(content: dict, document: Document, reading: Reading) -> Iterator[Entry]:
    """lila.science/megadetector-output-format, and the plain list that Microsoft's CLI writes."""
    advice = content.get("info", {}).get("detector_metadata", {})
    least = reading.min_confidence
    if least is None:
        least = advice.get("typical_detection_threshold", TYPICAL_CONFIDENCE)
    kinds = content.get("detection_categories", {})
    species = content.get("classification_categories", {})
    for number, image in enumerate(content["images"], 1):
        entry = Entry(image["file"], where=f"image {number} of {document.name}")
        found = image.get("detections") or []
        found = [d for d in found if d.get("conf", d.get("confidence")) >= least]
        if image.get("failure"):
            yield entry._replace(lost=f"the detector failed on it: {image['failure']}")
        elif not found:
            yield entry._replace(skipped=f"{NO_BOX} with a confidence of {least:g} or more")
        for detection in found:
            if "conf" in detection:
                region = Region.of(detection["bbox"], "xywh", SHARES)
            else:
                region = Region.of(detection["bbox"], "xyxy")
            kind = str(detection.get("category", ""))
            label = "" if species else kinds.get(kind, kind)
            if guesses := detection.get("classifications"):
                label = species[str(max(guesses, key=lambda guess: guess[1])[0])]
            yield entry._replace(label=label, region=region)
