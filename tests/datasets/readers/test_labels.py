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
        ("Na none other train bus", {}, "Na none other train bus"),
        ("cat unknown", {}, UserError("--class=unknown or --no-label=unknown")),
        ("cat _Unsorted", {}, UserError("may be a class here")),
        ("cat unknown", {"classes": ["unknown"]}, "cat unknown"),
        ("cat cafÃ©", {}, UserError("garbled")),
        ("0 1 1.0 2.0 1.5 -1", {}, "0 1 2 1.5"),
        ("-1 1", {"classes": ["-1"]}, "-1 1"),
        ("train test", {"classes": ["train", "test"]}, "train test"),
        ("train val", {}, UserError("--class=train --class=val")),
        ("cat None", {}, UserError("--class=None or --no-label=None")),
        ("cat ?", {}, UserError("may be a class here")),
        ("+ -", {}, "+ -"),
        ("cat cat.", {}, UserError("only in punctuation")),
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
        ("images/cat images/dog", ["cat", "dog"]),
        ("train/images/cat val/images/dog", ["cat", "dog"]),
        ("cat/00015 cat/00016 dog/00017", ["cat", "cat", "dog"]),
        ("cat/2024-05-01 cat/dive_1 cat/dive_2 dog/100CANON", ["cat", "cat", "cat", "dog"]),
        ("cat/north cat/south dog/north dog/south", ["cat", "cat", "dog", "dog"]),
        ("0/north 0/south 1/north 1/south", ["0", "0", "1", "1"]),
        ("cat_images dog_images", ["cat_images", "dog_images"]),
        ("train/2019 bus/2019", ["train", "bus"]),
        ("cat/train cat/val dog/train", ["cat", "cat", "dog"]),
    ],
)
def test_split_folders(tmp_path, paths, expected):
    files = [f"{folder}/1.png" for folder in paths.split()]
    write(tmp_path / "known", {file: n for n, file in enumerate(files)})
    (tmp_path / "known/pile").rename(tmp_path / "pile")
    assert labels(tmp_path, "known") == dict(zip(files, expected, strict=True))


def nested(root, paths):
    write(root, {f"known/{path}/1.png": n for n, path in enumerate(paths.split(), 1)})


@pytest.mark.parametrize(
    "paths",
    [
        "all/cat all/dog",
        "digits/0 digits/1",
        "2019/cat 2019/dog 2020/cat 2020/dog",
        "site_a/fox site_a/deer site_b/fox site_b/deer",
        "train/Fruit/Apple train/Fruit/Pear train/Veg/Leek",
        "Fruit/Apple/Gala Fruit/Apple/Cox Veg/Leek",
        "dog/n0208-Chihuahua dog/n0209-Beagle cat",
    ],
)
def test_classes_that_may_lie_deeper_need_a_depth(tmp_path, paths):
    nested(tmp_path, paths)
    with pytest.raises(UserError, match=r"--class-depth 1: .*\n.*--class-depth [23]: "):
        listed(tmp_path, "known")


@pytest.mark.parametrize(
    ("depth", "expected"), [(1, "Fruit Veg"), (2, "Apple Leek"), ("leaf", "Cox Gala Leek")]
)
def test_the_depth_counts_from_inside_the_splits(tmp_path, depth, expected):
    nested(tmp_path, "train/Fruit/Apple/Gala train/Fruit/Apple/Cox val/Veg/Leek")
    assert set(labels(tmp_path, "known", class_depth=depth).values()) == set(expected.split())


@pytest.mark.parametrize("paths", ["images", "train/images val/images", "JPEGImages cat dog"])
def test_a_folder_for_images_is_never_a_class_without_a_flag(tmp_path, paths):
    nested(tmp_path, paths)
    name = paths.split()[0].split("/")[-1]
    with pytest.raises(UserError, match=f"--class={name}"):
        listed(tmp_path, "known")
    assert name in labels(tmp_path, "known", classes=[name]).values()


def test_a_split_beside_a_class_is_refused(tmp_path):
    write(tmp_path, {"known/train/cat/1.png": 1, "known/cat/2.png": 2})
    with pytest.raises(UserError, match="--class=train"):
        labels(tmp_path, "known")
    assert labels(tmp_path, "known", classes=["train"])["train/cat/1.png"] == "train"


def test_a_file_servers_folders_are_listed_and_raw_photos_count_as_lost(tmp_path):
    files = ["cat/1.png", "cat/1.CR2", "dog/2.nef", "#recycle/3.png", "cat/@Recycle/4.png"]
    write(tmp_path, {f"known/{name}": n for n, name in enumerate(files)})
    inputs = listed(tmp_path, "known")
    assert [item.path for item in inputs.items if item.label] == ["cat/1.png"]
    assert {skip.path for skip in inputs.left_out} == {"#recycle", "cat/@Recycle", "cat/1.CR2"}
    assert [image.path for image in inputs.lost] == ["dog/2.nef"]
