"""The accuracy benchmark, on the tiny pictures."""

from pathlib import Path

import pytest

from benchmarks.studies import STUDIES, Bench
from benchmarks.trial import ImageSet, Measurement
from tests.tiny import settings


@pytest.mark.parametrize(
    ("text", "folder", "views"),
    [("data/a:56", "data/a", 2), ("data/a:56:0", "data/a", 0), ("C:/a:b:56:8", "C:/a:b", 8)],
)
def test_a_set_is_named_by_its_folder_and_numbers(text, folder, views):
    assert ImageSet.parse(text) == ImageSet(Path(folder), 56, views)


def test_two_uses_of_one_folder_get_their_own_headings(tmp_path):
    sets = [ImageSet.parse("data/a:56:0"), ImageSet.parse("data/a:56:8")]
    assert Bench(sets, tmp_path, seeds=1, values={}).names == ["a:56:0", "a:56:8"]


@pytest.mark.slow
def test_finished_trials_fill_their_cells_and_no_others(pictures, backbone, tmp_path):
    values = settings("", backbone, "")
    values = {k: v for k, v in values.items() if k not in ("data.shards", "output")}
    images = ImageSet(pictures, 32)
    for method in ("ss-k-means", "full"):
        Measurement(images, method, values=values).result(tmp_path)

    bench = Bench([images], tmp_path, seeds=2, values=values, measures=False)
    cells = {row[0]: row[1] for row in STUDIES["recipes"](bench)}
    assert cells["`full`"] == cells["`ss-k-means`"] == "100.0 / 100.0 / 100.0 (1)"
    assert cells["`simgcd`"] == ""
