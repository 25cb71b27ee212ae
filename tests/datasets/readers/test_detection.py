"""Which format a folder is taken for, and that no flag or file is passed over in silence."""

import io

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from newkind.core.errors import UserError
from newkind.datasets.inputs import read_classes
from newkind.datasets.problems import Cause
from tests.datasets.readers.listing import VOC, coco, labels, listed, write

BOTH = {"a.png#xywh=10,5,20,10": "no", "a.png#xywh=50,20,40,30": "dog"}
LINE = "0 .2 .2 .2 .2\n"


def by_name(found):
    return {path.rpartition("/")[2]: label for path, label in found.items()}


def test_two_formats_are_both_named_and_a_flag_chooses(tmp_path):
    files = {"images/a.png": 1, "images/b.png": 2, "labels/a.txt": LINE, "annotations.json": coco()}
    write(tmp_path, {f"set/{name}": content for name, content in files.items()})
    for sides in (["set"], [None, "set"]):
        with pytest.raises(UserError, match=r"as COCO .* or as YOLO .* --format coco or --format"):
            listed(tmp_path, *sides)
    assert by_name(labels(tmp_path, "set", format="coco")) == BOTH
    assert list(labels(tmp_path, "set", format="yolo").values()) == ["0"]


def test_class_folders_and_a_file_that_disagrees_are_both_named(tmp_path):
    files = {"set/cam1/a.png": 1, "set/cam2/b.png": 2, "set/boxes.json": coco(name="cam1/a.png")}
    write(tmp_path, files)
    with pytest.raises(UserError, match=r"as class folders .* or as COCO"):
        listed(tmp_path, "set")
    for flag in ({"format": "folders"}, {"annotations": False}, {"boxes": False}):
        assert set(labels(tmp_path, "set", **flag).values()) == {"cam1", "cam2"}
    assert by_name(labels(tmp_path, "set", annotations=True)) == BOTH


def test_classes_inside_an_images_folder_are_not_lost_to_stray_files(tmp_path):
    files = {"set/images/cat/1.png": 1, "set/images/cat/2.png": 2, "set/images/dog/3.png": 3}
    write(tmp_path, files | {"set/bounding_boxes.txt": "1 60.0 27.0 325.0 304.0\n"})
    assert list(labels(tmp_path, "set").values()) == ["cat", "cat", "dog"]
    write(tmp_path, {"set/sizes.csv": "id,bytes\n1,10\n2,20\n3,30\n"})
    with pytest.raises(UserError, match="--format folders or --format table"):
        listed(tmp_path, "set")


def test_a_file_for_each_split_is_one_set_and_two_versions_are_not(tmp_path):
    write(tmp_path, {f"set/images/{n}.png": n for n in (1, 2)})
    write(tmp_path, {"set/train.csv": "id,label\n1,cat", "set/val.csv": "id,label\n2,dog"})
    assert list(labels(tmp_path, "set").values()) == ["cat", "dog"]
    write(tmp_path, {"set/train_v2.csv": "id,label\n1,emu"})
    with pytest.raises(UserError, match="Give the right file"):
        listed(tmp_path, "set")


def test_a_truth_is_taken_as_it_is_written(tmp_path):
    write(tmp_path, {"set/unknown/1.png": 1, "set/cat/1.png": 1, "set/NA/1.png": 2})
    assert read_classes(str(tmp_path / "set")) == {"unknown/1.png": "unknown", "cat/1.png": "cat"}


def test_the_official_voc_layout_has_no_class_folders(tmp_path):
    folders = ["JPEGImages", "SegmentationClass", "SegmentationObject"]
    files = {f"set/{folder}/a.png": n for n, folder in enumerate(folders)}
    write(tmp_path, files | {"set/Annotations/a.xml": f"<annotation>{VOC}</annotation>"})
    assert labels(tmp_path, "set") == {f"JPEGImages/{name}": v for name, v in BOTH.items()}


def test_a_pile_takes_boxes_from_a_usual_file_and_names_any_other(tmp_path):
    write(tmp_path, {"set/data/a.png": 1, "set/data/b.png": 2, "set/mine.json": coco()})
    assert "Not read: 'mine.json'" in listed(tmp_path, None, "set").how_read[-1]
    assert by_name(labels(tmp_path, None, "set", annotations=True)).keys() == BOTH.keys()
    (tmp_path / "set/mine.json").rename(tmp_path / "set/labels.json")
    assert by_name(labels(tmp_path, None, "set")).keys() == BOTH.keys()
    write(tmp_path, {"set/labels.json": '{"images": ['})
    with pytest.raises(UserError, match=r"labels\.json is not JSON"):
        listed(tmp_path, None, "set")


@pytest.mark.parametrize(
    ("labelled", "flag"),
    [
        *(("known", {name: "x"}) for name in ("path_column", "label_column", "group_column")),
        ("known", {"images": "."}),
        ("known", {"annotations": True}),
        ("known", {"encoding": "cp1251"}),
        ("known", {"format": "coco"}),
        ("t.csv", {"class_depth": 2}),
        ("t.csv", {"group_column": "visit"}),
        ("t.csv", {"box_columns": list("abcd")}),
        ("t.csv", {"box_format": "xyxy"}),
        ("x.json", {"label_column": "species"}),
        ("x.json", {"min_confidence": 0.0}),
        ("x.json", {"accept_predictions": 0.5}),
    ],
)
def test_a_flag_that_no_reader_uses_is_an_error(tmp_path, labelled, flag):
    files = {"known/cat/a.png": 1, "known/dog/b.png": 2, "t.csv": "path,label\na.png,cat\n"}
    write(tmp_path, files | {"x.json": coco()})
    with pytest.raises(UserError, match=f"--{min(flag).replace('_', '-')} .*nothing in these"):
        listed(tmp_path, labelled, **flag)


@pytest.mark.parametrize(
    ("config", "text"),
    [
        ("pets.yaml", "path: datasets/pets\ntrain: images/train\nval:"),
        ("cfg/pets.yaml", "path: {root}/datasets/pets\ntrain: [images/train]"),
        ("cfg/pets.yaml", "train: {root}/datasets/pets/images/train"),
        ("datasets/pets/data.yaml", "train: ../images/train"),
        ("datasets/pets/data.yaml", "path: /content/x\ntrain: /content/x/images/train"),
        ("datasets/pets/data.yaml", "train: train.txt"),
    ],
)
def test_a_yolo_config_says_where_its_splits_are(tmp_path, config, text):
    places = ["pets/{}/train/a", "pets/{}/spare/b", "cars/{}/train/c"]
    for n, place in enumerate(places):
        image, label = (f"datasets/{place.format(kind)}" for kind in ("images", "labels"))
        write(tmp_path, {f"{image}.png": n, f"{label}.txt": LINE})
    write(tmp_path, {"datasets/pets/train.txt": "./images/train/a.png\n"})
    write(tmp_path, {config: text.format(root=tmp_path) + "\nnames: [cat]"})
    assert by_name(labels(tmp_path, config)) == {"a.png#xywh=10,5,20,10": "cat"}


def test_yolo_labels_without_images_say_so_and_take_a_folder(tmp_path):
    np.savetxt(text := io.StringIO(), [[0, 0.2, 0.2, 0.2, 0.2]])
    files = {"set/labels/3fa85f00-a.txt": text.getvalue(), "set/classes.txt": "cat"}
    write(tmp_path, files | {"set/notes.json": {"categories": []}, "photos/a.png": 1})
    with pytest.raises(UserError, match=r"it has no image.*--images"):
        listed(tmp_path, "set")
    assert labels(tmp_path, "set", images=str(tmp_path / "photos")) == {
        "a.png#xywh=10,5,20,10": "cat"
    }


def test_a_cvat_project_keeps_its_subsets_apart(tmp_path):
    images = "".join(
        f'<image name="0.png" subset="{subset}"><tag label="{label}"/></image>'
        for subset, label in [("Train", "cat"), ("Test", "dog")]
    )
    files = {"set/images/Train/0.png": 1, "set/images/Test/0.png": 2}
    write(tmp_path, files | {"set/annotations.xml": f"<annotations>{images}</annotations>"})
    for given in ("set", "set/annotations.xml"):
        found = {item.url[-10:]: item.label for item in listed(tmp_path, given).items if item.label}
        assert found == {"rain/0.png": "cat", "Test/0.png": "dog"}


def test_parquet_metadata(tmp_path):
    table = pyarrow.table({"file_name": ["1.png", "2.png"], "label": ["cat", "dog"]})
    pyarrow.parquet.write_table(table, file := io.BytesIO())
    files = {"1.png": 1, "2.png": 2, "metadata.parquet": file.getvalue()}
    write(tmp_path, {f"set/train/{name}": content for name, content in files.items()})
    assert labels(tmp_path, "set") == {"train/1.png": "cat", "train/2.png": "dog"}


def test_a_capture_gives_the_boxes_that_were_asked_about(tmp_path):
    boxes = [{"box": [10.2, 5, 20, 10], "label": "cat"}, {"box": [90, 40, 50, 50], "label": "cat"}]
    records = {"a": boxes, "b": [{"label": "dog"}], "gone": boxes}
    write(tmp_path, {f"day/{name}.png": n for n, name in enumerate("abc")})
    for name, predictions in records.items():
        record = {"image": f"{name}.png", "predictions": predictions}
        write(tmp_path, {f"day/.answers/{name}.json": record})
    inputs = listed(tmp_path, None, "day")
    names = ["a.png#xywh=10,5,20,10", "a.png#xywh=90,40,10,10", "b.png", "c.png"]
    assert {item.path: item.label for item in inputs.items} == dict.fromkeys(names)
    assert not inputs.lost and not inputs.left_out
    assert len(labels(tmp_path, None, "day", boxes=False)) == 3


def test_videos_in_a_detectors_results_are_not_lost_images(tmp_path):
    animal = {"category": "1", "conf": 0.9, "bbox": [0, 0, 0.5, 0.5]}
    others = [animal | {"conf": 0.7}, animal | {"category": "9", "bbox": [0, 0, 1, 1]}]
    results = {
        "info": {"detector": "md_v4.1.0.pb"},
        "detection_categories": {"1": "animal"},
        "images": [
            {"file": "a.png", "detections": [animal, *others]},
            {"file": "clip.MP4", "detections": [animal]},
        ],
    }
    write(tmp_path, {"a.png": 1, "md.json": results})
    inputs = listed(tmp_path, None, "md.json")
    assert [item.box for item in inputs.items] == [(0, 0, 50, 25)] and not inputs.lost
    assert [skip.problem.cause for skip in inputs.left_out] == [Cause.VIDEO]
