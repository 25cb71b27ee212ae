import pytest

from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.indexing import index_shards
from newkind.datasets.readers.entries import Reading
from tests.datasets.folders import picture
from tests.datasets.readers.listing import labels, listed, write
from tests.datasets.test_indexing import write_tar


def by_folders(root, texts, **reading):
    write(root, {f"known/{text}/{n}.png": n for n, text in enumerate(texts)})
    return {item.label for item in listed(root, "known", **reading).items} - {None}


def by_table(root, texts, **reading):
    rows = "".join(f"{n}.png,{text}\n" for n, text in enumerate(texts))
    write(root, {f"{n}.png": n for n in range(len(texts))} | {"t.csv": f"path,label\n{rows}"})
    return {item.label for item in listed(root, "t.csv", **reading).items} - {None}


def by_index(root, texts, **reading):
    members = {f"{n}.png": picture(n) for n in range(len(texts) + 1)}
    members |= {f"{n}.cls": text.encode() for n, text in enumerate(texts)}
    index_shards([write_tar(root / "0.tar", members)], root / "out", reading=Reading(**reading))
    return set(Dataset(root / "out").classes)


@pytest.mark.parametrize("route", [by_folders, by_table, by_index])
@pytest.mark.parametrize(
    ("texts", "reading", "expected"),
    [
        ("cat NA nan NULL -1 unlabeled Unlabelled no_label", {}, "cat"),
        ("EU NA", {"classes": ["NA"]}, "EU NA"),
        ("cat todo", {"no_label": ["todo"]}, "cat"),
        ("Na none unknown train bus", {}, "Na none unknown train bus"),
        ("0 1 1.0 2.0 1.5 -1", {}, "0 1 2 1.5"),
        ("-1 1", {"classes": ["-1"]}, "-1 1"),
        ("train test", {"classes": ["train", "test"]}, "train test"),
        ("train val", {}, UserError("--class=train --class=val")),
        ("cat None", {}, UserError("--class=None or --no-label=None")),
        ("cat ?", {}, UserError("may be a class here")),
        ("+ -", {}, "+ -"),
        ("cat Cat", {}, UserError("only in case")),
    ],
)
def test_one_rule_on_every_route(tmp_path, route, texts, reading, expected):
    if isinstance(expected, UserError):
        with pytest.raises(UserError, match=str(expected)):
            route(tmp_path, texts.split(), **reading)
    else:
        assert route(tmp_path, texts.split(), **reading) == set(expected.split())


def test_numbers_keep_their_spelling_unless_it_is_in_doubt(tmp_path):
    assert by_table(tmp_path, ["1.0", "2.0", "007"]) == {"1.0", "2.0", "007"}
    for texts, message in [("01 1", "leading zeros"), ("-1 1", "=-1"), ("-2 -1 0", "=-1")]:
        with pytest.raises(UserError, match=message):
            by_table(tmp_path, texts.split())


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("train/cat val/cat val/dog", ["cat", "cat", "dog"]),
        ("set/Training/cat/x set/Test/dog", ["cat", "dog"]),
        ("train/cat train/dog test unlabeled", ["cat", "dog", None, None]),
        ("train/train train/bus", ["train", "bus"]),
        ("seg_train/cat seg_test/dog", ["cat", "dog"]),
        ("fold1/cat fold2/dog", ["cat", "dog"]),
        ("steam_train/a toy_train/a", ["steam_train", "toy_train"]),
        ("train/2019 bus/2019", ["train", "bus"]),
        ("cat/train cat/val dog/train", ["cat", "cat", "dog"]),
    ],
)
def test_split_folders(tmp_path, paths, expected):
    files = [f"{folder}/1.png" for folder in paths.split()]
    write(tmp_path / "known", dict.fromkeys(files, 1))
    (tmp_path / "known/pile").rename(tmp_path / "pile")
    assert labels(tmp_path, "known") == dict(zip(files, expected, strict=True))


@pytest.mark.parametrize(("tops", "note"), [("all", "only class"), ("2019 2020", "Every class")])
def test_folders_above_the_classes_get_a_note(tmp_path, tops, note):
    write(tmp_path, {f"known/{top}/{name}/1.png": 1 for top in tops.split() for name in "ab"})
    assert note in listed(tmp_path, "known").notes[0]


def test_a_split_beside_a_class_is_refused(tmp_path):
    write(tmp_path, {"known/train/cat/1.png": 1, "known/cat/2.png": 2})
    with pytest.raises(UserError, match="--class=train"):
        labels(tmp_path, "known")
    assert labels(tmp_path, "known", classes=["train"])["train/cat/1.png"] == "train"


def test_a_file_servers_folders_are_listed_and_raw_photos_count_as_lost(tmp_path):
    files = ["cat/1.png", "cat/1.CR2", "dog/2.nef", "#recycle/3.png", "cat/@Recycle/4.png"]
    write(tmp_path, {f"known/{name}": 1 for name in files})
    inputs = listed(tmp_path, "known")
    assert [item.path for item in inputs.items if item.label] == ["cat/1.png"]
    assert {skip.path for skip in inputs.left_out} == {"#recycle", "cat/@Recycle", "cat/1.CR2"}
    assert [image.path for image in inputs.lost] == ["dog/2.nef"]
