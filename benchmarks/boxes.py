"""Make a discovery task of a detection set: python -m benchmarks.boxes SET OUT

SET is anything that `--labelled` takes, with boxes. A third of its classes are hidden. OUT gets
`labelled.json` and `unlabelled.json` (COCO), their images under numbers, and `truth.csv`.
No image is on both sides.
"""

import argparse
import json
import random
import shutil
from pathlib import Path

from newkind.core.boxes import item_name
from newkind.core.tables import write_table
from newkind.datasets.inputs import Item, collect

LABELLED_SHARE = 1 / 3  # of the images that show old classes only


def write_coco(file: Path, frames: dict[str, list[Item]], classes: list[str]) -> None:
    annotations = [
        {"image_id": at, "bbox": item.box}
        | ({"category_id": classes.index(item.label or "")} if classes else {})
        for at, items in enumerate(frames.values())
        for item in items
    ]
    content = {
        "images": [{"id": at, "file_name": name} for at, name in enumerate(frames)],
        "annotations": [{"id": at, **annotation} for at, annotation in enumerate(annotations)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(classes)],
    }
    file.write_text(json.dumps(content))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set")
    parser.add_argument("out", type=Path)
    parser.add_argument("--images", type=int, default=360)
    arguments = parser.parse_args()
    chance, out = random.Random(0), arguments.out
    (out / "images").mkdir(parents=True)

    by_file: dict[str, list[Item]] = {}
    with collect(arguments.set, None) as inputs:
        for item in inputs.items:
            by_file.setdefault(item.url, []).append(item)
        frames = {}
        for number, url in enumerate(chance.sample(list(by_file), arguments.images)):
            frames[name := f"images/{number:04}{Path(url).suffix}"] = by_file[url]
            shutil.copy(url, out / name)

    classes = sorted({item.label or "" for items in frames.values() for item in items})
    hidden = chance.sample(classes, len(classes) // 3)
    old = [name for name, items in frames.items() if all(i.label not in hidden for i in items)]
    labelled = {name: frames.pop(name) for name in old[: round(LABELLED_SHARE * len(old))]}
    write_coco(out / "labelled.json", labelled, [name for name in classes if name not in hidden])
    write_coco(out / "unlabelled.json", frames, [])
    truth = [(item_name(name, i.box), i.label) for name, items in frames.items() for i in items]
    write_table(out / "truth.csv", ["path", "label"], truth)
    known = sum(map(len, labelled.values()))
    print(f"{known} labelled and {len(truth)} unlabelled boxes. Hidden: {', '.join(hidden)}.")


if __name__ == "__main__":
    main()
