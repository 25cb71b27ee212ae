"""A labelled data set with copies of the images, in the layout of another tool."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote
from xml.etree import ElementTree

from newkind.core.boxes import Box
from newkind.runs.assignments import Assignment
from newkind.runs.exports.originals import Frame
from newkind.runs.exports.pictures import PictureWriter

Json = dict[str, Any]

LOCAL_FILES_URL = "/data/local-files/?d="  # Label Studio's, for what is under its document root

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def image_folder(pictures: PictureWriter) -> None:
    """Hugging Face's. It has no class folders, since one called `test` would become a split."""
    has_boxes = any(frame.has_boxes for frame in pictures.originals.frames)
    with (pictures.root / "metadata.jsonl").open("w", encoding="utf-8") as file:
        for frame in pictures.frames():
            for item, name, box in _item_pictures(pictures, frame):
                line: Json = {
                    "file_name": name,
                    "label": item.label,
                    "status": item.status,
                    "confidence": round(item.confidence, 4),
                    "source": item.source,
                    "original": frame.name,
                }
                if has_boxes:
                    line["box"] = box
                line["round"] = item.round
                file.write(json.dumps(line) + "\n")


def _item_pictures(pictures: PictureWriter, frame: Frame) -> Iterator[tuple[Assignment, str, Box]]:
    """Write a file for each item. Yield the item, the file's name, and its place in the frame."""
    if not frame.has_boxes:
        name, size = pictures.write_whole(frame, "")
        yield frame.first, name, Box(0, 0, *size)
        return
    for (item, box), image in zip(frame.items, pictures.originals.crops(frame), strict=True):
        yield item, pictures.write_crop(image, "", frame, box), box or Box(0, 0, *image.size)


def coco(pictures: PictureWriter, statuses: Mapping[str, str], model_id: str) -> None:
    """An image with no boxes gets one annotation that covers it."""
    (pictures.root / "images").mkdir()
    category_ids = {label: id for id, label in enumerate(statuses, 1)}
    categories = [
        {"id": id, "name": label, "supercategory": statuses[label]}
        for label, id in category_ids.items()
    ]
    images: list[Json] = []
    annotations: list[Json] = []
    for image_id, frame in enumerate(pictures.frames(), 1):
        name, (width, height) = pictures.write_whole(frame, "images")
        images.append(
            {
                "id": image_id,
                "file_name": name,
                "width": width,
                "height": height,
                "original": frame.name,
                "round": frame.first.round,
            }
        )
        for item, own_box in frame.items:
            box = own_box or Box(0, 0, width, height)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[item.label],
                    "bbox": box,
                    "area": box.width * box.height,
                    "iscrowd": 0,
                    "score": round(item.confidence, 4),
                    "source": item.source,
                }
            )
    content = {
        "info": {"description": f"Sorted by newkind's model {model_id}"},
        "licenses": [],
        "categories": categories,
        "annotations": annotations,
        "images": images,
    }
    with (pictures.root / "annotations.json").open("w", encoding="utf-8") as file:
        json.dump(content, file)


def label_studio(pictures: PictureWriter, labels: Iterable[str], model_id: str, url: str) -> None:
    """A task for each image. One that people have labelled in full is annotated already.

    Args:
        url: what an image's address starts with, before `images/NAME`.
    """
    (pictures.root / "images").mkdir()
    controls: set[str] = set()

    def tasks() -> Iterator[Json]:
        for frame in pictures.frames():
            name, size = pictures.write_whole(frame, "images")
            results = [_result(item, box, size) for item, box in frame.items]
            controls.update(result["from_name"] for result in results)
            data = {"image": url + quote(name), "original": frame.name, "round": frame.first.round}
            if all(item.source == "person" for item, _ in frame.items):
                yield {"data": data, "annotations": [{"result": results}]}
            else:
                score = min(result["score"] for result in results)
                prediction = {"model_version": model_id, "score": score, "result": results}
                yield {"data": data, "predictions": [prediction]}

    with (pictures.root / "tasks.json").open("w", encoding="utf-8") as file:
        _write_array(file, tasks())
    _write_interface(pictures.root / "labeling_config.xml", controls, list(labels))


def _write_interface(file: Path, controls: set[str], labels: list[str]) -> None:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    for name, tag, option in (("class", "Choices", "Choice"), ("box", "RectangleLabels", "Label")):
        if name in controls:
            control = ElementTree.SubElement(view, tag, name=name, toName="image")
            for label in labels:
                ElementTree.SubElement(control, option, value=_fit_for_xml(label))
    ElementTree.indent(view)
    ElementTree.ElementTree(view).write(file, encoding="utf-8")


def _result(item: Assignment, box: Box | None, size: tuple[int, int]) -> Json:
    label = _fit_for_xml(item.label)
    common = {"id": f"row{item.row}", "to_name": "image", "score": round(item.confidence, 4)}
    if box is None:
        return common | {"from_name": "class", "type": "choices", "value": {"choices": [label]}}
    width, height = size
    return common | {
        "from_name": "box",
        "type": "rectanglelabels",
        "original_width": width,
        "original_height": height,
        "value": {
            "x": 100 * box.x / width,
            "y": 100 * box.y / height,
            "width": 100 * box.width / width,
            "height": 100 * box.height / height,
            "rotation": 0,
            "rectanglelabels": [label],
        },
    }


def _fit_for_xml(label: str) -> str:
    """Spell out, as in Python, each character that XML cannot hold."""
    return _NOT_XML.sub(lambda match: match[0].encode("unicode_escape").decode(), label)


def _write_array(file: IO[str], values: Iterable[Json]) -> None:
    """A line for each value, without holding them all."""
    separator = "\n"
    file.write("[")
    for value in values:
        file.write(separator + json.dumps(value))
        separator = ",\n"
    file.write("\n]")
