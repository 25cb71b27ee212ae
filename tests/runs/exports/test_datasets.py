"""Each format is read back with the library that its users have."""

import json
from collections import Counter
from urllib.parse import unquote

import pytest
from PIL import Image

from newkind.datasets.inputs import collect
from tests.runs.exports.scenes import ITEMS, assert_colour, write_scenes
from tests.runs.synthetic import MARKUP, newkind, old_and_new, read_csv


@pytest.fixture
def export(tmp_path):
    def write(run, format, *options):
        if not (run / "report.html").exists():  # `scenes`
            options += ("--unlabelled", tmp_path / "pile")
        newkind("dataset", run, "--format", format, "--out", tmp_path / "my set", *options)
        return tmp_path / "my set"

    return write


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # or it counts the download
    return lambda out: datasets.load_dataset("imagefolder", data_dir=out, cache_dir=tmp_path / "hf")


@pytest.mark.slow
def test_hugging_face_reads_every_image_with_its_label(run, pile, export, load_dataset):
    splits = load_dataset(export(run, "imagefolder", "--with-labelled"))
    assert list(splits) == ["train"]
    rows = {row["original"]: row for row in splits["train"]}
    assert Counter(row["source"] for row in rows.values()) == {"model": 52, "person": 8}
    for assigned in read_csv(run / "assignments.csv"):
        row = rows[assigned["path"]]
        assert row["label"] == assigned["label"]
        assert row["image"].tobytes() == Image.open(pile / assigned["path"]).tobytes()


@pytest.mark.slow
def test_hugging_face_gets_a_picture_for_each_box(scenes, export, load_dataset):
    [rows] = load_dataset(export(scenes, "imagefolder")).values()
    assert len(rows) == 5
    for row in rows:
        assert_colour(row["image"], row["label"])
        assert list(row["image"].size) == row["box"][2:]


def test_pycocotools_finds_each_box_on_its_object(scenes, export):
    from pycocotools.coco import COCO

    out = export(scenes, "coco")
    coco = COCO(out / "annotations.json")
    assert (len(coco.imgs), len(coco.anns)) == (4, 5)
    for id, entry in coco.imgs.items():
        image = Image.open(out / entry["file_name"])  # which ignores EXIF, as most loaders do
        assert image.size == (entry["width"], entry["height"]) == (60, 40)
        assert image.format in ("JPEG", "PNG")
        annotations = coco.loadAnns(coco.getAnnIds(imgIds=id))
        boxes = [list(box or (0, 0, 60, 40)) for box in ITEMS[entry["original"]]]
        assert [annotation["bbox"] for annotation in annotations] == boxes
        for annotation in annotations:
            x, y, width, height = annotation["bbox"]
            label = coco.cats[annotation["category_id"]]["name"]
            assert_colour(image.crop((x, y, x + width, y + height)), label)


def checked_tasks(out):
    from label_studio_sdk.label_interface import LabelInterface

    interface = LabelInterface((out / "labeling_config.xml").read_text(encoding="utf-8"))
    interface.validate()
    tasks = json.loads((out / "tasks.json").read_bytes())
    for task in tasks:
        assert interface.validate_task({"data": task["data"]})
        assert all(map(interface.validate_prediction, task.get("predictions", [])))
        assert all(map(interface.validate_annotation, task.get("annotations", [])))
    stranger = json.dumps([task.get("predictions") for task in tasks]).replace("new-002", "other")
    assert not all(interface.validate_prediction(p[0]) for p in json.loads(stranger) if p)
    return tasks


@pytest.mark.slow
def test_label_studio_takes_predictions_and_what_people_labelled(run, export):
    out = export(run, "label-studio", "--with-labelled", "--url", "https://example.org/set")
    tasks = checked_tasks(out)
    assert tasks[0]["data"]["image"] == "https://example.org/set/images/0%20%C3%A9.png"
    guessed = [t["predictions"][0]["result"][0]["value"] for t in tasks if "predictions" in t]
    assert guessed == [{"choices": [row["label"]]} for row in read_csv(run / "assignments.csv")]
    given = [t["annotations"][0]["result"][0]["value"]["choices"][0] for t in tasks[52:]]
    assert Counter(given) == {MARKUP: 5, "cat": 3}


@pytest.mark.slow
def test_label_studio_gets_boxes_in_percent(scenes, export, tmp_path):
    tasks = {
        task["data"]["original"]: task for task in checked_tasks(export(scenes, "label-studio"))
    }
    for task in tasks.values():
        assert (
            tmp_path / unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))
        ).exists()
    value = tasks["shelf.png"]["predictions"][0]["result"][1]["value"]
    assert [value[key] for key in ("x", "y", "width", "height")] == pytest.approx(
        [50, 12.5, 100 / 3, 62.5]
    )


@pytest.mark.slow
def test_a_class_name_that_xml_cannot_hold_is_spelt_out(tmp_path, monkeypatch, export):
    clusters = old_and_new(["a\uffffb", "a\x01b"], [2])
    monkeypatch.setattr("tests.runs.exports.scenes.old_and_new", lambda *_: clusters)
    tasks = checked_tasks(export(write_scenes(tmp_path), "label-studio"))
    assert tasks[1]["predictions"][0]["result"][0]["value"] == {"choices": [r"a\uffffb"]}


@pytest.mark.parametrize(
    ("format", "file"),
    [("imagefolder", "."), ("coco", "annotations.json"), ("label-studio", "tasks.json")],
)
def test_what_people_labelled_can_be_packed_again_and_no_prediction(run, export, format, file):
    with collect(str(export(run, format, "--with-labelled") / file), None) as inputs:
        assert Counter(item.label for item in inputs.items if item.label) == {MARKUP: 5, "cat": 3}
