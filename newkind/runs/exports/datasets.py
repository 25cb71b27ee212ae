"""A labelled data set with copies of the images, in the layout of another tool."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote
from xml.etree import ElementTree

from newkind.core.boxes import Box
from newkind.runs.assignments import Assignment
from newkind.runs.exports.folders import filling, require_empty
from newkind.runs.exports.items import Items, Selection, open_items
from newkind.runs.exports.pictures import Pictures

Writer = Callable[[Items, Pictures], None]
Json = dict[str, Any]

LOCAL_FILES_URL = "/data/local-files/?d="  # Label Studio's, for what is under its document root


def write_dataset(run: Path, out: Path, selection: Selection, write: Writer) -> Items:
    """Fill `out`, which must be new or empty. On any failure it is left as it was."""
    out = require_empty(out)
    with open_items(run, selection) as items:
        items.require_originals(out)
        with filling(out) as root:
            write(items, Pictures(items, root))
    return items


def image_folder(items: Items, pictures: Pictures) -> None:
    """Hugging Face's. It has no class folders, since one called `test` would become a split."""
    (folder := pictures.root / "train").mkdir()
    boxed = any(frame.has_boxes for frame in items.frames())
    with (folder / "metadata.jsonl").open("w", encoding="utf-8") as file:
        for frame in pictures.frames():
            crops = items.crops(frame) if frame.has_boxes else [None] * len(frame.items)
            for (item, box), image in zip(frame.items, crops, strict=True):
                if image:
                    name = pictures.write_crop(image, folder.name, frame.path, box)
                else:
                    name, size = pictures.write_frame(frame, folder.name)
                    box = Box(0, 0, *size)
                line = {"file_name": Path(name).name, "label": item.label, **_details(item)}
                line |= {"original": frame.path} | ({"box": box} if boxed else {})
                file.write(json.dumps(line) + "\n")


def coco(items: Items, pictures: Pictures) -> None:
    """An image with no boxes gets one annotation that covers it."""
    (pictures.root / "images").mkdir()
    ids = {label: id for id, label in enumerate(sorted(items.labels), 1)}
    categories = [{"id": ids[n], "name": n, "supercategory": items.labels[n]} for n in ids]

    def annotations(images: IO[str]) -> Iterator[Json]:
        count = 0
        for id, frame in enumerate(pictures.frames(), 1):
            name, (width, height) = pictures.write_frame(frame, "images")
            image = {"id": id, "file_name": name, "width": width, "height": height}
            images.write(",\n" * (id > 1) + json.dumps(image | {"original": frame.path}))
            for item, box in frame.items:
                count, box = count + 1, box or Box(0, 0, width, height)
                place = {"bbox": box, "area": box.width * box.height, "iscrowd": 0}
                about = {"score": round(item.confidence, 4), "source": item.source}
                yield {"id": count, "image_id": id, "category_id": ids[item.label]} | place | about

    with (
        (pictures.root / "annotations.json").open("w", encoding="utf-8") as file,
        tempfile.TemporaryFile("w+", encoding="utf-8", dir=pictures.root) as images,
    ):
        info = {"description": f"Sorted by newkind's model {items.card.id}"}
        file.write(f'{{"info": {json.dumps(info)},\n"licenses": [],\n"categories": ')
        _write_array(file, categories)
        file.write(',\n"annotations": ')
        _write_array(file, annotations(images))
        file.write(',\n"images": [\n')
        images.seek(0)
        shutil.copyfileobj(images, file)
        file.write("\n]}\n")


def label_studio(items: Items, pictures: Pictures, *, url: str) -> None:
    """A task an image. One that people have labelled in full is annotated already.

    Args:
        url: what an image's address starts with, before `images/NAME`.
    """
    (pictures.root / "images").mkdir()
    controls: set[str] = set()

    def tasks() -> Iterator[Json]:
        for frame in pictures.frames():
            name, size = pictures.write_frame(frame, "images")
            results = [_result(item, box, size) for item, box in frame.items]
            controls.update(result["from_name"] for result in results)
            task: Json = {"data": {"image": url + quote(name), "original": frame.path}}
            if all(item.source == "person" for item, _ in frame.items):
                yield task | {"annotations": [{"result": results}]}
            else:
                guess = {"model_version": items.card.id, "score": min(r["score"] for r in results)}
                yield task | {"predictions": [guess | {"result": results}]}

    with (pictures.root / "tasks.json").open("w", encoding="utf-8") as file:
        _write_array(file, tasks())

    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    for name, tag, option in (("class", "Choices", "Choice"), ("box", "RectangleLabels", "Label")):
        if name in controls:
            control = ElementTree.SubElement(view, tag, name=name, toName="image")
            for label in sorted(items.labels):
                ElementTree.SubElement(control, option, value=label)
    ElementTree.indent(view)
    ElementTree.ElementTree(view).write(pictures.root / "labeling_config.xml", encoding="utf-8")


def _result(item: Assignment, box: Box | None, size: tuple[int, int]) -> Json:
    shared = {"id": f"row{item.row}", "to_name": "image", "score": round(item.confidence, 4)}
    if box is None:
        return shared | {
            "from_name": "class",
            "type": "choices",
            "value": {"choices": [item.label]},
        }
    percents = {name: 100 * box[at] / size[at % 2] for at, name in enumerate(Box._fields)}
    return shared | {
        "from_name": "box",
        "type": "rectanglelabels",
        "original_width": size[0],
        "original_height": size[1],
        "value": percents | {"rotation": 0, "rectanglelabels": [item.label]},
    }


def _details(item: Assignment) -> Json:
    return {"status": item.status, "confidence": round(item.confidence, 4), "source": item.source}


def _write_array(file: IO[str], values: Iterable[Json]) -> None:
    """A line a value, without holding them all."""
    file.write("[")
    for at, value in enumerate(values):
        file.write(("," if at else "") + "\n" + json.dumps(value))
    file.write("\n]")
