import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from newkind.cli.packing import app
from newkind.core.errors import UserError
from newkind.datasets import sources
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from tests.datasets.folders import contents, on_disk, pack_root, picture, put, standard

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's freedom in file names")


@pytest.fixture
def root(tmp_path):
    return standard(tmp_path)


def labels(out):
    return {path: label for path, label, _ in contents(out)}


@linux
def test_a_messy_folder(root):
    clean = {path: label for path, label, _ in on_disk(root)}
    images = ["a/b/0.png", "a/IMG.JPG", "my.holiday 猫.v2.jpeg", "=1+1.png", "d.jpg/e.png"]
    litter = [".DS_Store", "a/Thumbs.db", "._0.png", "__MACOSX/a/0.png", "desktop.ini"]
    others = ["notes.txt", ".thumbnails/0.png"]
    put(root / "unlabelled", {name: picture(100 + n) for n, name in enumerate(images)})
    put(root / "unlabelled", dict.fromkeys(litter + others, b"x"))
    put(root / "unlabelled", {os.fsdecode(b"caf\xe9.png"): picture(200)})
    put(root, {"labelled/cat/2019/1.png": picture(201), "labelled/loose.png": picture(202)})
    put(root, {"elsewhere/far.png": picture(203), "not-ours/1.png": picture(204)})
    links = {"a/loop": "..", "up": "..", "alias": "a", "self": "self", "more": "../elsewhere"}
    for name, target in links.items():
        (root / "unlabelled" / name).symlink_to(target)
    (root / "unlabelled/gone.png").symlink_to("nowhere")
    os.mkfifo(root / "unlabelled/pipe.png")

    pack_root(root)
    found = dict.fromkeys([*images, "caf\\xe9.png", "more/far.png"])
    assert labels(root / "shards") == clean | found | {"cat/2019/1.png": "cat"}
    dataset = Dataset(root / "shards")
    assert all(os.path.isfile(dataset.source(row)) for row in range(len(dataset)))  # noqa: PTH113
    skipped = {"gone.png", "notes.txt", ".thumbnails", "self", "pipe.png", "loose.png"}
    assert dict(dataset.skipped).keys() == skipped


names = st.text(st.sampled_from("aB 猫é.,;'\"=%*\\\n{"), min_size=1, max_size=5)
folders = names.filter(lambda name: not name.startswith("."))


@pytest.mark.slow
@linux
@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.sets(st.tuples(st.lists(folders, max_size=2).map(tuple), names), min_size=1, max_size=6))
def test_any_name_survives_packing(tmp_path_factory, files):
    root = tmp_path_factory.mktemp("names")
    paths = sorted("/".join([*parents, f"{name}.png"]) for parents, name in files)
    put(root / "unlabelled", {path: picture(n) for n, path in enumerate(paths)})
    put(root, {"labelled/cat/1.png": picture(99)})
    assert [source.path for source in sources.find_images(str(root / "unlabelled"))] == paths
    pack_root(root)
    assert contents(root / "shards") == on_disk(root)


def test_either_folder_and_the_output_may_lie_inside_another(root):
    expected = on_disk(root)
    pile = (root / "unlabelled").rename(root / "labelled/pile")
    pack(root / "labelled", pile, pile / "out")
    assert pack(root / "labelled", pile, pile / "out").skipped == 0
    assert contents(pile / "out") == expected

    (pile / "out").rename(root / "away")
    pile = pile.rename(root / "unlabelled")
    pack((root / "labelled").rename(pile / "known"), pile, root / "out")
    assert contents(root / "out") == expected


def test_one_file_can_be_named(root):
    assert [s.path for s in sources.find_images(str(root / "unlabelled/0.png"))] == ["0.png"]


def test_one_broken_file_is_listed_and_too_many_stop(root):
    put(root, {"unlabelled/cut.jpg": picture(1, "JPEG", (64, 64))[:1500]})
    put(root, {f"unlabelled/{n}.xmp": b"x" for n in range(9)})
    pack_root(root)
    assert "cut off" in dict(Dataset(root / "shards").skipped)["cut.jpg"]
    put(root, {"unlabelled/empty.png": b""})
    with pytest.raises(UserError, match=r"2 of 32 images \(6.2%\).*--keep-going"):
        pack_root(root, "other")
    assert "empty.png,the file is empty" in (root / "other/skipped.csv").read_text()
    assert pack_root(root, "other", keep_going=True).unlabelled == 18


def test_a_lost_class_stops(root):
    put(root, {"labelled/emu/1.png": b"x"})
    with pytest.raises(UserError, match="class 'emu'"):
        pack_root(root)
    pack_root(root, keep_going=True)
    assert Dataset(root / "shards").classes == ("cat", "dog")


def test_an_oversized_file_is_skipped(root):
    with (root / "unlabelled/huge.tif").open("wb") as file:
        file.truncate(sources.MAX_FILE_BYTES + 1)
    pack_root(root)
    assert "limit of 250 MB" in dict(Dataset(root / "shards").skipped)["huge.tif"]


def test_doubles_are_reported(root):
    copies = {"labelled/dog/x.png": 0, "unlabelled/y.png": 1, "unlabelled/z.png": 12}
    put(root, {name: picture(seed) for name, seed in copies.items()})
    manifest = pack_root(root)
    assert manifest.class_sizes == {"cat": 5, "dog": 6}
    assert labels(root / "shards")["cat/0.png"] is labels(root / "shards")["dog/x.png"] is None
    assert pack_root(root, frozen=True) == manifest
    assert manifest.notes == (
        "One image has two labels, so it counts as unlabelled: 'cat/0.png' (labelled 'cat'), "
        "'dog/x.png' (labelled 'dog').",
        "One image is both labelled and unlabelled: 'cat/1.png' (labelled 'cat'), "
        "'y.png' (unlabelled).",
        "One image is there more than once: '0.png' (unlabelled), 'z.png' (unlabelled).",
        "One image is there more than once: 'cat/0.png' (unlabelled), 'dog/x.png' (unlabelled).",
    )


def test_a_spreadsheets_table_packs_like_the_folders(root):
    rows = [f"{label}\\{n}.png;{label} " for label in ("cat", "dog") for n in range(6)]
    text = "\r\n".join(["Labels;", "PATH;Label", ";", *rows, rows[0]])
    (root / "labelled/labels.csv").write_bytes(text.encode("utf-16"))
    table = pack(root / "labelled/labels.csv", root / "unlabelled", root / "out", shard_images=5)
    assert table.fingerprint == pack_root(root).fingerprint


@linux
def test_a_table_from_another_system_finds_its_files(root):
    put(root, {"labelled/cafe\u0301.JPG": picture(50)})
    text = f"path,label\nLabelled/café.jpg,a\n{root}/labelled/cat/0.png,a\nnone.png,a\nb.png,\n"
    (root / "t.csv").write_text(text, "utf-8")
    assert pack(root / "t.csv", root / "unlabelled", root / "out").labelled == 2
    assert Dataset(root / "out").skipped == [
        ("none.png", "there is no such file (labelled a)"),
        ("b.png", "no label on line 5 of t.csv"),
    ]


def test_a_table_may_label_part_of_the_pile(root):
    (root / "t.csv").write_text("path,label\n0.png,cat\n1.png,dog\n1.png,cat\n2.png,\n")
    manifest = pack(root / "t.csv", root / "unlabelled", root / "out")
    assert (manifest.labelled, manifest.unlabelled, manifest.skipped) == (1, 17, 0)
    assert "two labels" in manifest.notes[0] and "count as labelled only" in manifest.notes[1]


def test_lookalike_labels_need_a_decision(root):
    (root / "t.csv").write_text("path,label\n0.png,Cat\n1.png,cat \n")
    with pytest.raises(UserError, match="'Cat' and 'cat' differ only in case"):
        pack(root / "t.csv", root / "unlabelled", root / "out")
    manifest = pack(root / "t.csv", root / "unlabelled", root / "out", keep_going=True)
    assert manifest.classes == ("Cat", "cat")


@pytest.mark.parametrize(
    ("labelled", "unlabelled", "message"),
    [
        ("nowhere", "unlabelled", "nowhere does not exist"),
        ("labelled", "nowhere", "nowhere does not exist"),
        ("labelled", "labelled", "are both"),
        ("labelled/cat", "unlabelled", "subfolder named"),
        ("labelled", "videos", "only files such as 'a.mp4'"),
        ("sorted", "unlabelled", "'new-007'"),
        ("labelled", "broken", "no usable unlabelled image"),
    ],
)
def test_mistakes_are_named(root, labelled, unlabelled, message):
    put(root, {"videos/a.mp4": b"x", "sorted/new-007/1.png": picture(1), "broken/1.png": b""})
    with pytest.raises(UserError, match=message):
        pack(root / labelled, root / unlabelled, root / "out", keep_going=True)


def test_the_command(root, monkeypatch):
    monkeypatch.chdir(root)
    put(root, {"unlabelled/bad.png": b"x"})
    result = CliRunner().invoke(app, "pack --labelled labelled --unlabelled unlabelled --out s")
    assert "12 labelled and 18 unlabelled images in 2 shards" in result.output
    assert "2 classes: cat (6), dog (6)." in result.output
    assert "Skipped 1 file;" in result.output
    assert "Give either" in str(CliRunner().invoke(app, "pack --benchmark cub --out s").exception)
