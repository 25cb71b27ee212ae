import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from newkind.core.errors import UserError
from newkind.core.images import Preprocessing
from newkind.datasets.changes import Changed
from newkind.datasets.dataset import Dataset
from newkind.datasets.details import read_details
from newkind.datasets.packing import pack
from newkind.datasets.summary import summary
from tests.datasets.folders import picture
from tests.datasets.readers.listing import BOXES, VOC, coco, labels, listed, write


def rectangle(name, *values):
    return dict(zip(("x", "y", "width", "height"), values, strict=True), rectanglelabels=[name])


RECTANGLES = [rectangle("no", 10, 10, 20, 20), rectangle("dog", 50, 40, 40, 60)]
YOLO = "0 0.2 0.2 0.2 0.2\r\n1 0.5 0.4 0.9 0.4 0.7 1.0\r\n"
DETECTIONS = [
    {"category": "1", "conf": 0.9, "bbox": [0.1, 0.1, 0.2, 0.2], "classifications": [["0", 0.8]]},
    {"category": "1", "conf": 0.3, "bbox": [0.5, 0.4, 0.4, 0.6], "classifications": [["1", 0.8]]},
    {"category": "1", "conf": 0.1, "bbox": [0, 0, 1, 1]},
]
FORMATS = {
    "coco": ("set/x.json", {"x.json": coco()}),
    "coco resized": (
        "set/x.json",
        {"x.json": coco({(20, 10, 40, 20): "no", (100, 40, 80, 99): "dog"}, size=(200, 100))},
    ),
    "coco folder": ("set", {"annotations/instances_val.json": coco()}),
    "voc": (
        "set",
        {"Annotations/a.xml": f"<annotation><filename>old.jpg</filename>{VOC}</annotation>"},
    ),
    "voc beside": ("set", {"images/a.xml": f"<annotation>{VOC}</annotation>"}),
    "yolo": (
        "set/data.yaml",
        {"labels/a.txt": YOLO, "labels/b.txt": "", "data.yaml": "names: [no, dog]"},
    ),
    "yolo beside": ("set", {"images/a.txt": YOLO, "images/classes.txt": "no\ndog\n"}),
    "megadetector": (
        "set/md.json",
        {
            "md.json": {
                "classification_categories": {"0": "no", "1": "dog"},
                "images": [
                    {"file": "images\\a.png", "detections": DETECTIONS},
                    {"file": "images/b.png", "detections": []},
                ],
            }
        },
    ),
    "xywh": (
        "set/t.csv",
        {"t.csv": "path;label;x;y;width;height\na.png;no;10,0;5;20;10\na.png;dog;50;20;40;30\n"},
    ),
    "corners": (
        "set/t.csv",
        {
            "t.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
            "a.png,100,50,no,10,5,30,15\na.png,100,50,dog,50,20,90,50\n"
        },
    ),
    "shares": (
        "set/t.csv",
        {"t.csv": "path,label,cx,cy,w,h\na.png,no,.2,.2,.2,.2\na.png,dog,.7,.7,.4,.6\n"},
    ),
    "hugging face": (
        "set",
        {
            "metadata.jsonl": {
                "file_name": "images/a.png",
                "objects": {"bbox": list(BOXES), "categories": ["no", "dog"]},
            }
        },
    ),
    "label studio": (
        "set/x.json",
        {
            "x.json": [
                {
                    "data": {"image": "a.png"},
                    "annotations": [{"result": [{"value": r} for r in RECTANGLES]}],
                }
            ]
        },
    ),
    "label studio min": ("set/x.json", {"x.json": [{"image": "a.png", "label": RECTANGLES}]}),
    "cvat": (
        "set",
        {
            "annotations.xml": '<annotations><image name="a.png" width="100" height="50">'
            '<box label="no" xtl="10" ytl="5" xbr="30" ybr="15"/>'
            '<polygon label="dog" points="50,20;90,20;70,50"/></image></annotations>'
        },
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_boxes_on_either_side(tmp_path, name):
    location, files = FORMATS[name]
    files = files | {"images/a.png": 1, "images/b.png": 2}
    write(tmp_path, {f"set/{path}": value for path, value in files.items()})
    inputs = listed(tmp_path, location)
    assert {item.box: item.label for item in inputs.items} == BOXES | {None: None}
    assert not inputs.lost and "One side has boxes" in inputs.notes[-1]
    pile = listed(tmp_path, None, location).items
    assert {item.box: item.label for item in pile} == dict.fromkeys(BOXES)
    assert {item.url for item in pile} == {str(tmp_path / "set/images/a.png")}


def test_a_box_is_packed_as_the_pixels_that_serving_crops(tmp_path):
    write(tmp_path, {"a.png": 1, "known.json": coco({(10, 5, 20, 10): "no"}), "all.json": coco()})
    sides = tmp_path / "known.json", tmp_path / "all.json", tmp_path / "out"
    manifest = pack(*sides)
    assert "1 labelled and 1 unlabelled boxes" in summary(manifest, "out")
    dataset, preprocessing = Dataset(tmp_path / "out"), Preprocessing(size=4)
    assert [dataset.path(row) for row in (0, 1)] == [
        "a.png#xywh=10,5,20,10",
        "a.png#xywh=50,20,40,30",
    ]
    assert len(set(dataset.digests.tolist())) == 2
    assert dataset.skipped == [("b.png", "it has no box")]
    for row, box in enumerate(read_details(dataset).boxes.tolist()):
        served = preprocessing.prepare((tmp_path / "a.png").read_bytes(), box=box)
        assert np.array_equal(preprocessing.prepare(dataset.read(row)), served)
    write(tmp_path, {"a.png": 1})
    assert pack(*sides, frozen=True) == manifest
    write(tmp_path, {"a.png": 2})
    with pytest.raises(Changed, match="2 edited"):
        pack(*sides, frozen=True)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_drawn_on_the_stored_pixels_follows_the_turn(tmp_path, orientation):
    image, exif = Image.new("L", (100, 50)), Image.Exif()
    image.paste(255, (8, 8, 32, 16))
    exif[0x0112] = orientation
    image.save(file := io.BytesIO(), "JPEG", exif=exif, quality=100)
    write(tmp_path, {"a.jpg": file.getvalue(), "x.json": coco({(8, 8, 24, 8): "a"}, "a.jpg")})
    x, y, width, height = listed(tmp_path, "x.json").items[0].box
    assert ImageOps.exif_transpose(Image.open(file)).getbbox() == (x, y, x + width, y + height)


def test_boxes_that_cannot_be_placed_are_lost_with_a_reason(tmp_path):
    files = {f"set/images/{name}.png": 1 for name in "ab"} | {"set/data.yaml": "names: {0: cat}"}
    lines = "0 .5 .5 .2 .2\n0 .5 .5 0 0\n7 .5 .5 .1 .1\n0 50 25 9 9\n"
    write(tmp_path, files | {"set/labels/a.txt": lines, "set/labels/gone.txt": "0 .5 .5 .2 .2"})
    reasons = [image.reason for image in listed(tmp_path, "set").lost]
    expected = ["covers no pixel", "class 7, which has no name", "is not `class", "has no image"]
    assert all(part in reason for part, reason in zip(expected, reasons, strict=True))
    write(tmp_path, {"a.png": picture(1), "x.json": coco()})
    with pytest.raises(UserError, match="for an image of 100 x 50, and it is 8 x 8"):
        listed(tmp_path, "x.json")


def test_flags_settle_what_box_columns_mean(tmp_path):
    write(tmp_path, {"a.png": 1, "t.csv": 'path,label,bbox\na.png,cat,"[10, 5, 30, 15]"\n'})
    with pytest.raises(UserError, match="--box-format"):
        labels(tmp_path, "t.csv")
    assert labels(tmp_path, "t.csv", box_format="xyxy") == {"a.png#xywh=10,5,20,10": "cat"}
    assert labels(tmp_path, "t.csv", boxes=False) == {"a.png": "cat"}
    write(tmp_path, {"t.csv": "path,label,l,t,b,r\na.png,cat,10,5,15,30\n"})
    found = labels(tmp_path, "t.csv", box_columns=list("ltrb"), box_format="xyxy")
    assert found == {"a.png#xywh=10,5,20,10": "cat"}


def test_the_labelled_file_does_not_describe_the_pile_that_it_lies_in(tmp_path):
    write(tmp_path, {"pile/a.png": 1, "pile/b.png": 2, "pile/annotations.json": coco()})
    inputs = listed(tmp_path, "pile/annotations.json")
    assert [item.path for item in inputs.items if not item.label] == ["b.png", "p.png"]
    assert not inputs.left_out
