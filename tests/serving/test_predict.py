import csv
import gc
import json
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from PIL import Image, ImageDraw
from typer.testing import CliRunner

from newkind.cli.main import app
from newkind.core.errors import UserError
from newkind.serving.predict import predict
from tests.serving.colours import COLOURS, LABELS, half_missing_jpegs, picture


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos" / "deep").mkdir(parents=True)
    for number in range(40):
        (folder / f"{number:02d}.JPG").write_bytes(picture(LABELS[number % 4]))
    (folder / "20 cut.jpg").write_bytes(picture("red")[:-8])
    return folder.parent


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def rows(file):
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.reader(lines))


def test_predictions_come_in_order_and_skips_are_told(colour_run, photos):
    skipped = []
    found = list(predict(colour_run, photos, on_skip=lambda *skip: skipped.append(skip)))
    assert [(p.path, p.label) for p in found] == [
        (f"deep/{number:02d}.JPG", LABELS[number % 4]) for number in range(40)
    ]
    assert np.linalg.norm(found[0].embedding) == pytest.approx(1, abs=1e-3)
    assert [path for path, _ in skipped] == ["deep/20 cut.jpg"]


def test_equal_names_from_several_places_stay_apart(colour_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for label in LABELS[:3]:
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.jpg").write_bytes(picture(label))
    found = predict(colour_run, ["red", "green/", "new-002/1.jpg"])
    assert [(p.path, p.label) for p in found] == [(f"{x}/1.jpg", x) for x in LABELS[:3]]


def test_a_url_is_read_through_fsspec(colour_run, tmp_path):
    import fsspec

    folder = f"memory://{tmp_path.name}"
    with fsspec.open(f"{folder}/a/1.jpg", "wb") as file:
        file.write(picture("green"))
    assert [(p.path, p.label) for p in predict(colour_run, folder)] == [("a/1.jpg", "green")]


def test_mistakes_are_raised_at_the_call(colour_run, photos, tmp_path):
    (tmp_path / "empty").mkdir()
    for arguments, options, message in (
        ((photos, photos), {}, "is not a model"),
        ((colour_run, tmp_path / "nowhere"), {}, "does not exist"),
        ((colour_run, tmp_path / "empty"), {}, "no images"),
        ((colour_run, photos), {"device": "tpu"}, "not a device"),
        ((colour_run, photos), {"device": "cpu", "precision": "fp16"}, "fp32 or int8"),
    ):
        with pytest.raises(UserError, match=message):
            predict(*arguments, **options)


def test_the_command_writes_assignments_and_lists_the_skipped(colour_run, photos, tmp_path):
    out, listing = tmp_path / "out.csv", tmp_path / "out.skipped.csv"
    command("predict", colour_run, photos, "--out", out)
    header, first, *others = rows(out)
    assert header == ["path", "cluster", "label", "status", "confidence", "unfamiliar"]
    assert first[:4] == ["deep/00.JPG", "0", "red", "old"] and len(others) == 39
    assert rows(listing)[1][0] == "deep/20 cut.jpg"

    with pytest.raises(UserError, match="None of the images"):
        command("predict", colour_run, photos / "deep" / "20 cut.jpg", "--out", out)
    assert len(rows(out)) == 41

    (photos / "deep" / "20 cut.jpg").unlink()
    command("predict", colour_run, photos, "--out", out)
    assert not listing.exists()


def test_the_command_fails_when_most_images_are_unreadable(colour_run, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, data in enumerate([picture("red"), *half_missing_jpegs()]):
        (folder / f"{number}.jpg").write_bytes(data)
    with pytest.raises(UserError, match="3 of the 4 images cannot be read"):
        command("predict", colour_run, folder, "--out", tmp_path / "out.csv")
    assert [row[0] for row in rows(tmp_path / "out.csv")] == ["path", "0.jpg"]
    assert len(rows(tmp_path / "out.skipped.csv")) == 4


def test_the_command_replaces_no_input_and_no_file_but_its_own(colour_run, photos):
    command("predict", colour_run, photos, "--out", photos / "own.csv")
    (photos / "labels.csv").write_text("path,label\ndeep/00.JPG,red\n")
    (photos / "new.skipped.csv").write_text("my notes")
    before = {file: file.read_bytes() for file in photos.glob("*.csv")}
    for source, out in (("own.csv", "own.csv"), ("deep", "labels.csv"), ("deep", "new.csv")):
        with pytest.raises(UserError, match=r"would destroy|in the way"):
            command("predict", colour_run, photos / source, "--out", photos / out)
    assert {file: file.read_bytes() for file in photos.glob("*.csv")} == before


@pytest.mark.slow
def test_using_a_model_needs_no_training_library(colour_run, photos):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "webdataset", "onnx"]))
import newkind.serving.server, newkind.serving.service
from newkind.cli.main import app
run, photos = sys.argv[1:]
app(["compare", run, run, photos], standalone_mode=False)
app(["predict", run, photos, "--out", photos + ".csv", "--precision", "int8"])
"""
    subprocess.run([sys.executable, "-c", script, colour_run, photos], check=True)
    assert len(rows(photos.with_suffix(".csv"))) == 41


def test_the_boxes_of_a_coco_file_get_a_row_each(colour_run, tmp_path):
    image = Image.new("RGB", (80, 40), COLOURS["red"])
    image.paste(COLOURS["green"], (40, 0, 80, 40))
    image.save(tmp_path / "a.png")
    boxes = [(1, [0, 0, 40, 40]), (1, [45, 5, 30, 30]), (2, [0, 0, 9, 9])]
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "gone.png"}],
        "annotations": [{"image_id": id, "bbox": box, "category_id": 1} for id, box in boxes],
        "categories": [{"id": 1, "name": "thing"}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    command("predict", colour_run, tmp_path / "boxes.json", "--out", tmp_path / "out.csv")
    assert [(row[0], row[2], *row[-4:]) for row in rows(tmp_path / "out.csv")[1:]] == [
        ("a.png", "red", "0", "0", "40", "40"),
        ("a.png", "green", "45", "5", "30", "30"),
    ]
    assert rows(tmp_path / "out.skipped.csv")[1][0] == "gone.png"
    (tmp_path / "boxes.json").rename(tmp_path / "_annotations.coco.json")
    assert [p.box for p in predict(colour_run, tmp_path)] == [(0, 0, 40, 40), (45, 5, 30, 30)]


def test_a_rotated_box_is_cut_out_turned_as_in_training(colour_run, tmp_path):
    image = Image.new("RGB", (100, 100), COLOURS["red"])
    corners = [(10, 5), (95, 90), (90, 95), (5, 10)]
    ImageDraw.Draw(image).line([(0, 0), (100, 100)], COLOURS["green"], width=12)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    image.save(tmp_path / "images/a.png")
    numbers = " ".join(str(value / 100) for corner in corners for value in corner)
    (tmp_path / "labels/a.txt").write_text(f"0 {numbers}\n")
    (tmp_path / "data.yaml").write_text("names: [stick]\ntrain: images\n")
    assert [(p.box, p.label) for p in predict(colour_run, tmp_path)] == [((5, 5, 90, 90), "green")]


def test_an_archive_is_unpacked_for_as_long_as_it_is_read(
    colour_run, photos, tmp_path, monkeypatch
):
    archive = shutil.make_archive(tmp_path / "photos", "zip", photos)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert [p.label for p in predict(colour_run, archive)] == list(LABELS) * 10
    gc.collect()
    assert not list(scratch.glob("newkind-*"))
