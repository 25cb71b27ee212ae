"""Small sets that other tools write, read by us and by the tool itself."""

import json

import numpy as np
import pytest

from tests.datasets.readers.listing import listed, write

pytestmark = pytest.mark.slow

CLASSES = ["fox", "deer", "no"]
CORNERS = {"a.png": [[10, 5, 30, 15], [50, 20, 90, 49]], "b.png": [[1, 1, 40, 30]], "c.png": []}


def ours(root, location):
    inputs = listed(root, location)
    assert not inputs.lost
    labelled = (item for item in inputs.items if item.label)
    return sorted((item.url.rpartition("/")[2], item.label, item.box) for item in labelled)


@pytest.mark.parametrize("with_masks", [False, True])
@pytest.mark.parametrize("kind", ["coco", "yolo", "pascal_voc"])
def test_supervision(tmp_path, kind, with_masks):
    sv = pytest.importorskip("supervision")
    write(tmp_path, {f"in/{name}": n for n, name in enumerate(CORNERS)})
    annotations = {}
    for number, (name, corners) in enumerate(CORNERS.items()):
        masks = np.zeros((len(corners), 50, 100), bool)
        for mask, (left, top, right, bottom) in zip(masks, corners, strict=True):
            mask[top : bottom + 1, left : right + 1] = True
        annotations[str(tmp_path / "in" / name)] = sv.Detections(
            np.array(corners, float).reshape(-1, 4),
            mask=masks if with_masks else None,
            class_id=np.arange(len(corners)) + 2 * number,
        )
    written = sv.DetectionDataset(CLASSES, list(annotations), annotations)
    inner = {
        "coco": ["train", "train/_annotations.coco.json"],
        "yolo": ["images", "labels", "data.yaml"],
        "pascal_voc": ["JPEGImages", "Annotations"],
    }[kind]
    paths = [str(tmp_path / "set" / path) for path in inner]
    getattr(written, f"as_{kind}")(*paths)

    read = getattr(sv.DetectionDataset, f"from_{kind}")(*paths)
    theirs = sorted(
        (path.rpartition("/")[2], read.classes[number], [x, y, right - x, bottom - y])
        for path, _, found in read
        for number, (x, y, right, bottom) in zip(found.class_id, found.xyxy.tolist(), strict=True)
    )
    found = ours(tmp_path, "set")
    assert [item[:2] for item in found] == [item[:2] for item in theirs] and len(found) == 3
    # It counts VOC's pixels from 1, and we take corners as they are written.
    tolerance = 1 if kind == "pascal_voc" else 0.01
    np.testing.assert_allclose([i[2] for i in found], [i[2] for i in theirs], atol=tolerance)


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo", "yolo_ultralytics", "cvat", "imagenet"])
def test_datumaro(tmp_path, kind):
    """Datumaro pins an older Pillow, so it is not in the `dev` extra."""
    dm = pytest.importorskip("datumaro")
    items, theirs = [], []
    for n, (name, subset) in enumerate([("a", "train"), ("b", "train"), ("c", "val")]):
        box = None if kind == "imagenet" else (10 + n, 5, 20, 10)
        annotation = dm.Bbox(*box, label=n) if box else dm.Label(n)
        image = dm.Image.from_numpy(np.full((50, 100, 3), 50 * n, np.uint8), ext=".png")
        items.append(dm.DatasetItem(name, subset=subset, media=image, annotations=[annotation]))
        theirs.append((f"{name}.png", CLASSES[n], box))
    write(tmp_path, {})
    dataset = dm.Dataset.from_iterable(items, categories=CLASSES)
    dataset.export(str(tmp_path / "set"), kind, save_media=True)
    assert ours(tmp_path, "set") == theirs


@pytest.mark.parametrize("kind", ["folders", "csv", "jsonl", "parquet", "objects"])
def test_hugging_face(tmp_path, kind, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    for split, names in {"train": ["a.png", "b.png"], "test": ["c.png"]}.items():
        rows = [{"file_name": name, "label": CLASSES[ord(name[0]) % 2]} for name in names]
        folder = tmp_path / "set" / split
        for row in rows:
            inner = row["label"] if kind == "folders" else "."
            write(tmp_path, {f"set/{split}/{inner}/{row['file_name']}": ord(row["file_name"][0])})
            if kind == "objects":
                row["objects"] = {"bbox": [[10, 5, 20, 10]], "categories": [row.pop("label")]}
        table = datasets.Dataset.from_list(rows)
        if kind in ("csv", "parquet"):
            getattr(table, f"to_{kind}")(str(folder / f"metadata.{kind}"))
        elif kind != "folders":
            table.to_json(str(folder / "metadata.jsonl"))

    loaded = datasets.load_dataset(
        "imagefolder",
        data_dir=str(tmp_path / "set"),
        cache_dir=str(tmp_path / "cache"),
        drop_labels=kind != "folders",
    )
    theirs = []
    for split in loaded.values():
        for row in split.cast_column("image", datasets.Image(decode=False)):
            name = row["image"]["path"].rpartition("/")[2]
            if kind == "objects":
                theirs.append((name, *row["objects"]["categories"], *row["objects"]["bbox"]))
            elif kind == "folders":
                theirs.append((name, split.features["label"].int2str(row["label"]), None))
            else:
                theirs.append((name, row["label"], None))
    assert len(theirs) == 3 and json.dumps(ours(tmp_path, "set")) == json.dumps(sorted(theirs))
