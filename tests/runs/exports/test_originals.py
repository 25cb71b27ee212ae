"""An export holds the picture that was labelled, and nothing that is private."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageOps

from newkind.core.errors import UserError
from newkind.runs.sharing import SharedNames, shared_text
from tests.photos import OWNER, private_exif
from tests.runs.exports.piles import noise, run_of
from tests.runs.synthetic import newkind

FOLDER_EXPORTS = [
    ("sort",),
    ("sort", "--copy"),
    ("dataset", "--format", "imagefolder"),
    ("dataset", "--format", "coco"),
    ("dataset", "--format", "label-studio"),
]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "pile").mkdir()
    for number in range(4):
        noise(number).save(tmp_path / f"pile/IMG_{number}.bmp")
    return tmp_path / "pile"


@pytest.mark.parametrize("command", FOLDER_EXPORTS)
def test_another_picture_under_an_old_name_stops_the_export(photos, tmp_path, command):
    run = run_of(photos, tmp_path / "run")
    file = photos / "IMG_1.bmp"
    before = file.stat()
    (photos / "IMG_2.bmp").touch()  # which is no change
    noise(99).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UserError, match=r"1 of the 4 images have changed .*IMG_1\.bmp"):
        newkind(*command, run, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()

    printed = newkind(*command, run, "--out", tmp_path / "out", "--from-shards")
    assert "originals of 1 images" in printed
    [exported] = (tmp_path / "out").rglob("IMG_1.*")
    assert Image.open(exported).tobytes() == noise(1).tobytes()


def test_an_export_that_holds_the_last_copy_of_a_photo_is_not_replaced(photos, tmp_path):
    command = ("sort", run_of(photos, tmp_path / "run"), "--out", tmp_path / "out", "--copy")
    newkind(*command, "--from-shards")
    (photos / "IMG_1.bmp").unlink()
    with pytest.raises(UserError, match="is in the way"):
        newkind(*command, "--from-shards")


def test_a_changed_image_with_boxes_stops_the_export_too(scenes, tmp_path):
    noise(0, (60, 40)).save(tmp_path / "pile/shelf.png")
    with pytest.raises(UserError, match=r"have changed .*shelf\.png"):
        newkind("sort", scenes, "--out", tmp_path / "out", "--unlabelled", tmp_path / "pile")


@pytest.mark.parametrize("format", ["imagefolder", "coco", "label-studio"])
def test_no_format_keeps_the_place_or_the_owner_or_changes_a_pixel(tmp_path, format):
    (pile := tmp_path / "pile").mkdir()
    for seed, suffix in enumerate(["jpg", "png", "webp", "tif", "heic", "avif"]):
        for orientation in (1, 6):
            file = pile / f"{suffix}-{orientation}.{suffix}"
            noise(10 * seed + orientation).save(file, exif=private_exif(orientation))
            assert OWNER.encode() in file.read_bytes()
    run = run_of(pile, tmp_path / "run")
    newkind("dataset", run, "--format", format, "--out", tmp_path / "clean")
    newkind("dataset", run, "--format", format, "--out", tmp_path / "kept", "--keep-metadata")

    for original in pile.iterdir():
        upright = ImageOps.exif_transpose(Image.open(original)).convert("RGB")
        [clean] = (tmp_path / "clean").rglob(f"{original.stem}.*")
        assert OWNER.encode() not in clean.read_bytes() and not Image.open(clean).getexif()
        assert np.array_equal(Image.open(clean), upright)

        [kept] = map(Image.open, (tmp_path / "kept").rglob(f"{original.stem}.*"))
        assert kept.getexif()[ExifTags.Base.Artist] == OWNER
        assert kept.getexif().get_ifd(ExifTags.IFD.GPSInfo)
        assert np.array_equal(ImageOps.exif_transpose(kept), upright)


@pytest.mark.parametrize(
    "name", ["https://ann:SECRET@example.org/{}?sig=SECRET/x", "/home/SECRET/{}", "C:/SECRET/{}"]
)
def test_the_names_that_an_earlier_release_stored_give_nothing_away(photos, tmp_path, name):
    run = run_of(photos, tmp_path / "run", paths=name.format)
    out = tmp_path / "out"
    for number, command in enumerate(FOLDER_EXPORTS):
        newkind(*command, run, "--out", out / str(number))
    newkind("dataset", run, "--format", "parquet", "--out", out / "a.parquet")
    newkind("embeddings", run, "--out", out / "a.npz")

    assert not [f for f in out.rglob("*") if "SECRET" in f.name]
    assert not [f for f in out.rglob("*.json*") if "SECRET" in f.read_text()]
    images = json.loads((out / "3/annotations.json").read_bytes())["images"]
    expected = [image["original"] for image in images]
    assert [path.rpartition("/")[2] for path in expected] == [f"IMG_{n}.bmp" for n in range(4)]
    assert np.load(out / "a.npz")["paths"].tolist() == expected
    assert pd.read_parquet(out / "a.parquet")["path"].tolist() == expected


def test_an_absolute_path_keeps_what_tells_it_from_the_others():
    names = ["/home/ann/a/1.jpg#xywh=1,2,3,4", "/data/b/1.jpg", "c/d/1.jpg"]
    assert list(map(SharedNames(names), names)) == ["a/1.jpg#xywh=1,2,3,4", "b/1.jpg", "c/d/1.jpg"]


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("no label on line 3 of /home/Ann Lee/labels.csv", "no label on line 3 of labels.csv"),
        (r"such as 'C:\Users\ann\a.jpg'.", "such as 'a.jpg'."),
        ("in 'https://u:p@example.org/a.jpg?sig=1/2'.", "in 'https://example.org/a.jpg'."),
        ("3 / 4 of 'cam/day/a.jpg', and/or more", "3 / 4 of 'cam/day/a.jpg', and/or more"),
    ],
)
def test_messages_lose_their_folders_and_secrets(text, shared):
    assert shared_text(text) == shared
