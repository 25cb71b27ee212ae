import io
import tarfile
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from newkind.datasets.dataset import Dataset
from newkind.datasets.details import read_columns, read_details
from newkind.datasets.packing import pack
from tests.datasets.folders import pack_root, picture, snapshot, standard


def by_path(shards, name):
    dataset = Dataset(shards)
    values = getattr(read_details(dataset), name).tolist()
    return {dataset.path(row): value for row, value in enumerate(values)}


def scene(seed):
    return Image.open(io.BytesIO(picture(seed))).resize((200, 150), Image.Resampling.BICUBIC)


def test_groups_span_both_tables_and_follow_an_edit_without_new_tar_files(tmp_path):
    root = standard(tmp_path)
    (root / "l.csv").write_text("path,label,group\nlabelled/cat/0.png,cat,b\n")
    rows = "path,label,group\nunlabelled/0.png,x,b\nunlabelled/1.png,x,{}\nunlabelled/2.png,x,\n"
    tars = []
    for group, codes in [("c", [0, 0, 1, -1]), ("b", [0, 0, 0, -1])]:
        (root / "u.csv").write_text(rows.format(group))
        assert pack(root / "l.csv", root / "u.csv", root / "out").classes == ("cat",)
        assert [code for _, code in sorted(by_path(root / "out", "groups").items())] == codes
        tars.append(snapshot(root / "out", "*.tar"))
    assert tars[0] == tars[1]


def test_times_cameras_hashes_and_flags(tmp_path):
    pile, tag = standard(tmp_path) / "unlabelled", ExifTags.Base
    for name, time, serial in [("a", "1970:01:02 00:00:01", "1"), ("b", "0000:00:00", "2")]:
        exif = Image.Exif()
        exif[tag.Model] = "Trap"
        exif.get_ifd(ExifTags.IFD.Exif).update(
            {tag.DateTimeOriginal: time, tag.SubsecTimeOriginal: "25", tag.BodySerialNumber: serial}
        )
        scene(ord(name)).save(pile / f"{name}.jpg", exif=exif)
    scene(ord("a")).resize((100, 75)).save(pile / "small.png")
    Image.new("RGB", (90, 90), "navy").save(pile / "blank.jpg")
    for name, bands in {
        "half": [(0, 70, 200, 150)],
        "padded": [(0, 0, 200, 60), (0, 90, 200, 150)],
    }.items():
        image = scene(7)
        for band in bands:
            image.paste("grey", band)
        image.save(pile / f"{name}.png")
    pack_root(tmp_path)

    times, cameras, hashes, blank, half = (
        by_path(tmp_path / "shards", name)
        for name in ("times", "cameras", "hashes", "blank", "half_missing")
    )
    assert {path: time for path, time in times.items() if time == time} == {"a.jpg": 86401.25}
    assert {cameras["a.jpg"], cameras["b.jpg"]} == {0, 1} and cameras["0.png"] == -1
    assert (hashes["a.jpg"] ^ hashes["small.png"]).bit_count() <= 4
    assert (hashes["a.jpg"] ^ hashes["b.jpg"]).bit_count() >= 20
    assert [path for path in blank if blank[path]] == ["blank.jpg"]
    assert [path for path in half if half[path]] == ["half.png"]


def test_copies_agree_in_colour_as_well_as_in_shape(tmp_path):
    pile = standard(tmp_path) / "unlabelled"
    shape = scene(3).convert("L").point(lambda value: 255 * (value > 128))
    for colour in ("red", "blue"):
        image = Image.new("RGB", shape.size, "white")
        image.paste(colour, mask=shape)
        image.save(pile / f"{colour}.png")
    image.paste((0, 0, 250), mask=shape)
    image.save(pile / "blue.bmp")
    pack_root(tmp_path)
    hashes, copies = (by_path(tmp_path / "shards", name) for name in ("hashes", "copies"))
    assert hashes["red.png"] == hashes["blue.png"]
    assert copies["blue.png"] == copies["blue.bmp"]
    assert len(set(copies.values())) == len(copies) - 1


def test_released_shards_are_neutral_until_packed_again_and_keep_their_tar_files(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/6e70b04.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    sides = tmp_path / "pictures/labelled", tmp_path / "pictures/unlabelled"
    shards = tmp_path / "shards"
    before, tars = snapshot(shards), snapshot(shards, "*.tar")
    old = pack(*sides, shards, frozen=True)
    details = read_details(Dataset(shards))
    assert snapshot(shards) == before
    assert (details.groups == -1).all() and np.isnan(details.times).all()
    assert not details.hashes.any() and details.boxes.tolist() == [[-1] * 4] * 52

    assert pack(*sides, shards).fingerprint == old.fingerprint
    assert snapshot(shards, "*.tar") == tars and read_details(Dataset(shards)).hashes.all()


def test_a_tables_other_columns_are_kept_but_not_the_piles_classes(tmp_path):
    root = standard(tmp_path)
    (root / "l.csv").write_text("path,label,site\nlabelled/cat/0.png,cat,north\n")
    for depth in ("3", "4"):
        (root / "u.csv").write_text(f"path,species,depth\nunlabelled/0.png,dog,{depth}\n")
        pack(root / "l.csv", root / "u.csv", root / "out")
        assert read_columns(Dataset(root / "out")) == {"site": ["north", ""], "depth": ["", depth]}
