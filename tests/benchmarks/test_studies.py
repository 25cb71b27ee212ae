"""The accuracy benchmark, on the tiny pictures."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.piles import chosen_rows
from benchmarks.studies import STUDIES, Bench
from benchmarks.trial import ImageSet, Trial
from tests.tiny import settings

CLASSES = np.repeat(np.arange(10), 200)
LABELS = np.where((CLASSES < 5) & (np.arange(2000) % 2 == 0), CLASSES, -1)


@pytest.mark.parametrize("ratio", [10, 50])
def test_a_tail_has_its_ratio(ratio):
    sizes = np.bincount(CLASSES[chosen_rows(f"tail{ratio}", CLASSES, LABELS)])
    assert (sizes.max(), sizes.min()) == (200, 200 // ratio)


def test_a_hidden_tail_keeps_every_label():
    rows = chosen_rows("hidden-tail10", CLASSES, LABELS)
    assert (LABELS[rows] >= 0).sum() == 500 and len(rows) < 1300


def test_a_tenth_of_the_pile_is_new():
    rows = chosen_rows("tenth-new", CLASSES, LABELS)
    assert (CLASSES[rows][LABELS[rows] < 0] >= 5).mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("text", "folder", "views"),
    [("data/a:56", "data/a", 4), ("data/a:56:0", "data/a", 0), ("C:/a:b:56:8", "C:/a:b", 8)],
)
def test_a_set_is_named_by_its_folder_and_numbers(text, folder, views):
    assert ImageSet.parse(text) == ImageSet(Path(folder), 56, views)


def test_two_uses_of_one_folder_get_their_own_headings(tmp_path):
    sets = [ImageSet.parse("data/a:56:0"), ImageSet.parse("data/a:56:8")]
    assert Bench(sets, tmp_path, seeds=1, values={}).names == ["a:56:0", "a:56:8"]


def test_finished_trials_fill_their_cells_and_no_others(pictures, backbone, tmp_path):
    values = settings("", backbone, "")
    values = {k: v for k, v in values.items() if k not in ("data.shards", "output")}
    images = ImageSet(pictures, 32)
    for method in ("ss-k-means", "full"):
        Trial(images, method, values=values).result(tmp_path)

    bench = Bench([images], tmp_path, seeds=2, values=values, measures=False)
    cells = {row[0]: row[1] for row in STUDIES["recipes"](bench)}
    assert cells["`full`"] == cells["`ss-k-means`"] == "100.0 / 100.0 / 100.0 (1)"
    assert cells["`simgcd`"] == ""
    filled = [row[0] for row in list(STUDIES["ablations"](bench))[1:] if row[2]]
    assert filled == ["nothing"]
    assert not any(row[2] for row in list(STUDIES["sweeps"](bench))[1:])
