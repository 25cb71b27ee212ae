"""Fields that change what an annotation means: turns, masks, scores, attributes and columns."""

import io
import math

import numpy as np
import pytest
from PIL import Image, ImageDraw

from newkind.core.errors import UserError
from newkind.core.images import decode
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.datasets.problems import Cause
from tests.datasets.readers.listing import coco, labels, listed, write

# A bar of 60 x 10 about the middle of a 100 x 50 image, turned 30 degrees clockwise.
TURN = complex(math.cos(math.pi / 6), math.sin(math.pi / 6))
BAR = [50 + 25j + corner * TURN for corner in (-30 - 5j, 30 - 5j, 30 + 5j, -30 + 5j)]


def coco_with(**fields):
    content = coco({(20, 20, 60, 10): "bar"})
    content["annotations"][0].update(fields)
    return content


def cvat(shape):
    return f'<annotations><image name="a.png" width="100" height="50">{shape}</image></annotations>'


def studio(*results):
    return [{"data": {"image": "a.png"}, "annotations": [{"result": list(results)}]}]


def voc(inside):
    return f"<annotation><object><name>bar</name>{inside}</object></annotation>"


BNDBOX = "<bndbox><xmin>20</xmin><ymin>20</ymin><xmax>80</xmax><ymax>30</ymax></bndbox>"
STUDIO_BAR = {"x": BAR[0].real, "y": 2 * BAR[0].imag, "width": 60, "height": 20, "rotation": 30}
TURNED = {
    "annotations.json": coco_with(attributes={"rotation": 30}),
    "annotations.xml": cvat('<box label="bar" xtl="20" ytl="20" xbr="80" ybr="30" rotation="30"/>'),
    "result.json": studio({"value": STUDIO_BAR | {"rectanglelabels": ["bar"]}}),
    "a.txt": "0 " + " ".join(f"{p.real / 100} {p.imag / 50}" for p in BAR[::-1]),
    "a.xml": voc(
        f"{BNDBOX}<attributes><attribute><name>rotation</name><value>30</value></attribute>"
        "</attributes>"
    ),
    "a.json": {
        "imagePath": "a.png",
        "shapes": [{"label": "bar", "points": [[p.real, p.imag] for p in BAR]}],
    },
}


@pytest.mark.parametrize("name", TURNED)
def test_a_rotated_box_is_cut_out_turned(tmp_path, name):
    image = Image.new("RGB", (100, 50))
    draw = ImageDraw.Draw(image)
    draw.polygon([(p.real, p.imag) for p in BAR], "white")
    draw.circle((BAR[0].real, BAR[0].imag), 6, "red")
    image.save(file := io.BytesIO(), "PNG")
    write(tmp_path, {"set/a.png": file.getvalue(), f"set/{name}": TURNED[name]})
    pack(tmp_path / "set", tmp_path / "pile", tmp_path / "out")
    dataset = Dataset(tmp_path / "out")
    assert dataset.path(0) == "a.png#xywh=22,6,56,38"
    pixels = np.asarray(decode(dataset.read(0)))
    assert pixels.shape == (10, 60, 3) and pixels[2:-2, 10:-2].min() > 200
    assert pixels[1, 1].tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    ("name", "content", "box"),
    [
        ("x.json", coco_with(attributes={"rotation": 90}), (45, 0, 10, 50)),
        ("x.json", coco_with(iscrowd=1, attributes={"occluded": False}), (20, 20, 60, 10)),
        ("x.json", coco_with(bbox=[], segmentation=[[1, 2, 9, 2, 5, 7]]), (1, 2, 8, 5)),
        ("x.xml", cvat('<mask label="a" left="1" top="2" width="8" height="5"/>'), (1, 2, 8, 5)),
        ("x.xml", cvat('<ellipse label="a" cx="9" cy="9" rx="4" ry="2"/>'), (5, 7, 8, 4)),
        (
            "x.csv",
            "path,label,bbox_left,bbox_top,bbox_right,bbox_bottom\na,c,1,2,9,7",
            (1, 2, 8, 5),
        ),
        ("x.csv", "path,label,Box X,Box Y,Box W,Box H\na,c,1,2,8,5", (1, 2, 8, 5)),
    ],
)
def test_other_shapes_give_their_box(tmp_path, name, content, box):
    write(tmp_path, {"a.png": 1, name: content})
    item = listed(tmp_path, name).items[0]
    assert (item.box, item.corners) == (box, None)


@pytest.mark.parametrize("ending", ["", " .9", " 7", " .9 1", " .9 12"])
def test_a_yolo_line_may_end_in_a_score_and_a_track(tmp_path, ending):
    write(tmp_path, {"set/images/a.png": 1, "set/labels/a.txt": f"0 .5 .5 .2 .2{ending}"})
    assert [item.box for item in listed(tmp_path, None, "set").items] == [(40, 20, 20, 10)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.json", studio({"value": {"rle": [1], "brushlabels": ["a"]}}), "a brush mask"),
        ("x.csv", "path,label,x,y,w,h,angle\na,c,1,2,8,5,30", "a rotated box"),
        ("x.csv", 'path,label,x,y,w,h\na,c,1,2,"1,234",5', "thousands or decimals"),
        ("x.csv", "path,label,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2\na,c,1,2,9,7", "--box-columns"),
        ("x.csv", "path,label,x_start,y_start,width,height\na,c,1,2,9,7", "--box-columns"),
    ],
)
def test_what_cannot_be_cut_out_is_never_packed_whole(tmp_path, name, content, message):
    write(tmp_path, {"a.png": 1, name: content})
    with pytest.raises(UserError, match=message):
        listed(tmp_path, name)


BOX = {"x": 20, "y": 40, "width": 60, "height": 20}
WITH_SPECIES = {
    "x.json": coco_with(attributes={"species": "fox"}),
    "x.xml": cvat(
        '<box label="bar" xtl="20" ytl="20" xbr="80" ybr="30">'
        '<attribute name="species">fox</attribute></box>'
    ),
    "a.xml": voc(f"<species>fox</species>{BNDBOX}"),
    "y.json": studio(
        {"id": 1, "from_name": "label", "value": BOX | {"rectanglelabels": ["bar"]}},
        {"id": 1, "from_name": "species", "value": {"choices": ["fox"]}},
    ),
}


@pytest.mark.parametrize("name", WITH_SPECIES)
def test_an_attribute_is_the_class_only_when_it_is_named(tmp_path, name):
    write(tmp_path, {"a.png": 1, name: WITH_SPECIES[name]})
    assert labels(tmp_path, name) == {"a.png#xywh=20,20,60,10": "bar"}
    assert any(line.startswith("  Ignored: ") for line in listed(tmp_path, name).how_read)
    assert labels(tmp_path, name, label_column="species") == {"a.png#xywh=20,20,60,10": "fox"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "path,label,confidence,source\na.png,bar,0.9,model"),
        ("x.csv", "path,cluster,label,status,confidence\na.png,0,bar,old,1.0000"),
        ("x.csv", "path,label,confidence\na.png,bar,0.9"),
        ("x.csv", "path,label,confidence,human_verified\na.png,bar,0.9,False"),
        ("x.jsonl", {"file_name": "a.png", "label": "bar", "confidence": 1, "source": "model"}),
        ("x.json", coco_with(score=0.9, source="model")),
        ("x.json", coco_with(score=0.9)),
    ],
)
def test_a_models_predictions_are_not_labels_unless_asked_for(tmp_path, name, content):
    write(tmp_path, {"a.png": 1, name: content})
    for reading in ({}, {"accept_predictions": 1.1}):
        with pytest.raises(UserError, match="--accept-predictions"):
            listed(tmp_path, name, **reading)
    assert list(labels(tmp_path, name, accept_predictions=0.9).values()) == ["bar"]


def test_a_persons_rows_are_labels_beside_a_models(tmp_path):
    rows = "path,label,confidence,source\na.png,cat,0.2,person\nb.png,new-001,0.99,model\n"
    write(tmp_path, {"a.png": 1, "b.png": 2, "t.csv": rows})
    assert labels(tmp_path, "t.csv") == {"a.png": "cat"}
    assert [s.problem.cause for s in listed(tmp_path, "t.csv").left_out] == [Cause.PREDICTION]
    assert labels(tmp_path, "t.csv", "t.csv") == {"a.png": "cat", "b.png": None}
    write(tmp_path, {"t.csv": "path,label,confidence,source\na.png,cat,high,flickr\n"})
    assert labels(tmp_path, "t.csv") == {"a.png": "cat"}


def test_a_classifiers_weak_guess_is_no_label(tmp_path):
    detections = [
        {"category": "1", "conf": 0.9, "bbox": [0, 0, side, side], "classifications": [["1", p]]}
        for side, p in [(0.2, 0.12), (0.4, 0.6)]
    ]
    results = {
        "info": {"classifier_metadata": {"typical_classification_threshold": 0.5}},
        "classification_categories": {"1": "fox"},
        "images": [{"file": "a.png", "detections": detections}],
    }
    write(tmp_path, {"a.png": 1, "md.json": results})
    assert labels(tmp_path, "md.json") == {"a.png#xywh=0,0,40,20": "fox"}


@pytest.mark.parametrize("name", ["_classes.csv", "t.csv"])
@pytest.mark.parametrize("title", ["target", "text", "label", "group", "confidence"])
def test_a_one_hot_column_may_have_any_title(tmp_path, name, title):
    write(tmp_path, {"1.png": 1, "2.png": 2, name: f"filename, cat, {title}\n1.png,1,0\n2.png,0,1"})
    assert labels(tmp_path, name) == {"1.png": "cat", "2.png": title}


@pytest.mark.parametrize("header", ["File,RelativePath,Species", "filename,folder,label"])
def test_a_column_of_folders_tells_equal_names_apart(tmp_path, header):
    table = f"{header}\n1.png,north\\may,fox\n1.png,south\\may,deer\n"
    write(tmp_path, {"north/may/1.png": 1, "south/may/1.png": 2, "t.csv": table})
    assert labels(tmp_path, "t.csv") == {"north/may/1.png": "fox", "south/may/1.png": "deer"}
