"""Exports of a second round."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import newkind as api
from newkind.core.errors import UserError
from tests.runs.projects import Project, images, write_images
from tests.runs.synthetic import newkind

KNOWN = {"cat": images("cat", 0, 8), "dog": images("dog", 0, 8)}
FIRST_PILE = images("cat", 8, 12) + images("owl", 0, 12)
SECOND_PILE = images("dog", 8, 11) + images("owl", 12, 14)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A first round in which every owl was decided."""
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.discover("first", KNOWN, FIRST_PILE, new=["owl"])
    api.Review("first").decide(dict.fromkeys(images("owl", 0, 12), "owl"))
    return project


def metadata(folder, split="train"):
    return pd.read_json(f"{folder}/{split}/metadata.jsonl", lines=True).set_index("original")


@pytest.mark.parametrize(("flags", "count"), [((), 21), (("--this-round",), 5)])
def test_every_export_has_all_rounds_unless_asked(project, tmp_path, flags, count):
    project.discover("second", {}, SECOND_PILE, "first")
    newkind("dataset", "second", "--format", "imagefolder", "--out", "set", *flags)
    newkind("dataset", "second", "--format", "parquet", "--out", "a.parquet", *flags)
    newkind("embeddings", "second", "--out", "a.npz", *flags)
    newkind("sort", "second", "--out", "sorted", *flags)
    rows = metadata("set")
    assert len(rows) == len(pd.read_parquet("a.parquet")) == count
    assert len(list(tmp_path.glob("sorted/*/*"))) == count
    assert np.load("a.npz")["rounds"].tolist() == rows["round"].tolist()
    assert list(rows["label"]) == [name.split("-")[0] for name in rows.index]
    assert (rows["source"] == "person").sum() == (0 if flags else 12)
    assert len(api.read_results("second", all_rounds=not flags)["path"]) == count


def test_an_earlier_pile_that_was_cleared_comes_from_its_shards(project, tmp_path):
    project.discover("second", {}, SECOND_PILE, "first")
    pile = tmp_path / "photos/first/pile"
    owl = Image.open(pile / "owl-0.png").tobytes()
    shutil.rmtree(pile)
    write_images(pile, ["fox-0.png"])
    (pile / "fox-0.png").rename(pile / "owl-0.png")  # the camera has started counting again
    assert "originals of 16 images" in newkind("sort", "second", "--out", "sorted")
    assert Image.open("sorted/owl/owl-0.png").tobytes() == owl

    shutil.rmtree("first")
    with pytest.raises(UserError, match="of round 1 is neither"):
        newkind("sort", "second", "--out", "again")
    newkind("sort", "second", "--out", "again", "--this-round")


def test_the_next_report_scores_the_test_set_and_exports_keep_it_apart(project, tmp_path):
    api.write_dataset("first", "set", "imagefolder", with_labelled=True, test=0.25)
    test = metadata("set", "test")
    checked = test.index[test["source"] == "person"]
    owl = next(name for name in checked if name.startswith("owl"))
    api.Review("first").decide({owl: "dog"})  # so the model will get this one wrong

    project.discover("second", {}, SECOND_PILE, "first")
    page = (tmp_path / "second/report.html").read_text(encoding="utf-8")
    assert f"for {len(checked) - 1} of the {len(checked)} images that were set aside" in page
    assert re.findall(r"<tr><td>(\w+)</td><td>\d+ of \d+", page) == ["dog"]

    api.write_dataset("second", "later", "imagefolder", with_labelled=True)
    assert set(metadata("later", "test").index) == set(test.index)
