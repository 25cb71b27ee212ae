from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from newkind.core.errors import UserError
from newkind.datasets.inputs import collect
from newkind.datasets.python_inputs import FOLDER, as_location, refuse_arrays

COLOURS = {"a.png": "red", "deep/b é.png": "green", "-c.png": "blue"}
PATHS = list(COLOURS)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("deep").mkdir()
    for path, colour in COLOURS.items():
        Image.new("RGB", (8, 6), colour).save(path)


def read(labelled, unlabelled):
    """The path, label and picture of each item that packing would take."""
    refuse_arrays(labelled, unlabelled)
    known = as_location(labelled, Path("run"), labelled=True)
    with collect(known, as_location(unlabelled, Path("run"), labelled=False)) as inputs:
        return [(item.path, item.label, Image.open(item.url).copy()) for item in inputs.items]


FORMS = {
    "DataFrame": lambda a, b, c: (
        pd.DataFrame({"path": [a, b], "label": ["x", "y"]}, index=[7, 3]),
        pd.DataFrame({"path": [c]}),
    ),
    "classes": lambda a, b, c: ({"x": [a], "y": [b]}, pd.Series([c])),
    "pairs": lambda a, b, c: (zip([a, b], "xy", strict=True), (image for image in [c])),
    "records": lambda a, b, c: ([{"image": a, "label": "x"}, {"image": b, "label": "y"}], [c]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [str, Path, Image.open])
def test_every_form_gives_the_same_items(form, kind):
    paths, labels, images = zip(*read(*FORMS[form](*map(kind, PATHS))), strict=True)
    assert labels == ("x", "y", None)
    assert [image.tobytes() for image in images] == [Image.open(p).tobytes() for p in PATHS]
    assert kind is Image.open or list(paths) == PATHS


@pytest.mark.parametrize("dtype", [float, "Int64"])
def test_one_table_serves_both_sides_and_a_gap_changes_no_label(dtype):
    table = pd.DataFrame({"path": PATHS, "label": pd.Series([3, 4, None], dtype=dtype)})
    assert [label for _, label, _ in read(table, table)] == ["3", "4", None]


def test_images_are_saved_upright_and_never_over_others():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("CMYK", (8, 6)).save("turned.jpg", exif=exif)
    first = read({"x": [PATHS[0]]}, [Image.open("turned.jpg"), PATHS[1]])
    assert [image.size for *_, image in first] == [(8, 6), (6, 8), (8, 6)]
    read({"x": [PATHS[0]]}, [Image.new("L", (4, 4))])
    assert len(list(Path("run", FOLDER, "images").iterdir())) == 2


@pytest.mark.parametrize(
    "numbers",
    [np.ones((900, 64)), [np.ones(64)], [[0.5, 1.0, 2.0]], pd.DataFrame(np.ones((3, 4)))],
)
def test_numbers_are_sent_to_the_estimator(numbers):
    with pytest.raises(UserError, match=r"newkind\.CategoryDiscovery"):
        refuse_arrays(None, numbers)
    refuse_arrays(np.array(PATHS), "folder")


@pytest.mark.parametrize(
    ("labelled", "message"),
    [(PATHS, "no labels"), ([], "empty"), ([7.5], "float"), ({"x": "a.png"}, "in place of a list")],
)
def test_other_mistakes_are_named(labelled, message):
    with pytest.raises(UserError, match=message):
        read(labelled, PATHS)
