from collections import Counter

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import newkind as api
from newkind.core.errors import UserError
from newkind.runs.assignments import Assignment
from newkind.runs.exports.splits import related_items, split_by_class
from newkind.runs.run import Run
from tests.runs.synthetic import newkind


def item(row, label, *, group=None, path=None, digest=None, round=1):
    return Assignment(
        *(path or f"{row}.jpg", row, 0, label, "old", 1),
        round=round,
        digest=row * 7919 % 1009 if digest is None else digest,
        group=row if group is None else group,
    )


def split(items, **shares):
    shares = {"validation": 0, "test": 0} | shares
    return split_by_class(related_items(items), exported=range(len(items)), **shares)


def test_each_class_gives_its_share():
    items = [item(row, "common" if row < 100 else "rare") for row in range(110)]
    splits = split(items, validation=0.1, test=0.2)
    assert Counter((i.label, splits[i.row]) for i in items) == {
        ("common", "train"): 70,
        ("common", "validation"): 10,
        ("common", "test"): 20,
        ("rare", "train"): 7,
        ("rare", "validation"): 1,
        ("rare", "test"): 2,
    }


def test_bursts_boxes_and_copies_are_related_but_equal_names_in_two_rounds_are_not():
    items = [
        *(item(0, "a"), item(1, "a", group=0), item(2, "a", digest=0, round=2)),
        *(item(3, "a", path="f.jpg#xywh=0,0,1,1"), item(4, "b", path="f.jpg#xywh=1,1,1,1")),
        item(5, "a", path="f.jpg#xywh=0,0,1,1", group=3, round=2),
    ]
    assert [[i.row for i in members] for members in related_items(items)] == [
        [0, 1, 2],
        [3, 4],
        [5],
    ]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 20))), st.floats(0, 0.6))
def test_no_group_is_divided_no_class_is_emptied_and_a_second_split_agrees(entries, share):
    items = [item(row, label, group=group) for row, (label, group) in enumerate(entries)]
    splits = split(items, validation=0.2, test=share)
    assert len({(i.group, splits[i.row]) for i in items}) == len({i.group for i in items})
    assert {i.label for i in items if splits[i.row] == "train"} == {i.label for i in items}
    again = [i._replace(set_aside=splits[i.row] == "test") for i in reversed(items)]
    assert split(again, validation=0.2, test=share) == splits


def test_only_what_is_checked_or_confident_is_kept(run, tmp_path):
    with pytest.raises(UserError, match="None of the 52"):
        newkind("sort", run, "--out", tmp_path / "none", "--checked")
    api.Review(run).decide({"blue/0/0 é.png": "new-002", "white/0/0 é.png": "junk"})
    checked = api.sort_images(run, tmp_path / "checked", checked=True, with_labelled=True)
    assert (checked.items, checked.junk, checked.unsure) == (9, 1, 50)
    assert len(list((tmp_path / "checked").glob("*/*"))) == 9

    table = pd.DataFrame(api.read_results(run)).query("label != 'junk'")
    least = table["confidence"].median()
    api.write_dataset(run, tmp_path / "sure", "imagefolder", min_confidence=least)
    kept = pd.read_json(tmp_path / "sure/train/metadata.jsonl", lines=True)["original"]
    assert list(kept) == list(table["path"][table["confidence"] >= least])
    assert 0 < len(kept) < len(table)


@pytest.mark.parametrize(
    ("format", "file"),
    [
        ("imagefolder", "metadata.jsonl"),
        ("coco", "annotations.json"),
        ("label-studio", "tasks.json"),
    ],
)
def test_each_split_is_a_whole_data_set(run, tmp_path, format, file):
    shares = ("--validation", 0.25, "--test", 0.25)
    printed = newkind("dataset", run, "--format", format, "--out", tmp_path / "out", *shares)
    assert "train 26, validation 13, test 13" in printed
    for name, size in {"train": 26, "validation": 13, "test": 13}.items():
        assert len(list((tmp_path / "out" / name).rglob("*.png"))) == size
        assert (tmp_path / "out" / name / file).read_text().count('"original"') == size


def test_a_test_set_stays_one_in_every_later_export(run, tmp_path):
    def test_set(out):
        return {file.resolve() for file in (tmp_path / out).glob("test/*/*")}

    api.sort_images(run, tmp_path / "first", test=0.25)
    assert sum(item.set_aside for item in Run(run).assignments()) == len(test_set("first")) == 13
    api.sort_images(run, tmp_path / "same", test=0.25)
    api.sort_images(run, tmp_path / "plain")
    api.sort_images(run, tmp_path / "more", test=0.5)
    assert test_set("first") == test_set("same") == test_set("plain") < test_set("more")


@pytest.mark.parametrize(
    "options", [{"test": 20}, {"test": 0.5, "validation": 0.5}, {"min_confidence": 90}, {"tset": 1}]
)
def test_a_share_that_is_none_is_refused(run, tmp_path, options):
    with pytest.raises(UserError, match="--"):
        api.sort_images(run, tmp_path / "out", **options)
