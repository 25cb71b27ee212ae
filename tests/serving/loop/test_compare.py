import numpy as np
import pytest

from newkind.core.card import Calibration, ModelCard
from newkind.serving.loop.compare import Score
from tests.serving.models import LABELS, picture
from tests.serving.servers import command, rename


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(40):
        (folder / f"{number}.jpg").write_bytes(picture(LABELS[number % 4]))
    rows = (f"{n}.jpg,{('red', 'green', 'blue', 'yellow')[n % 4]}\n" for n in range(40))
    (tmp_path / "truth.csv").write_text("path,label\n" + "".join(rows))
    return folder


def compare(old, new, photos, *flags):
    return command("compare", old, new, photos, *flags)


def test_a_rename_or_a_renumbering_passes(colour_run, model, photos, tmp_path):
    rename(model, {0: "[bold]crimson", 2: "blue"})
    card = ModelCard.load(model)
    last = card.clusters[3].model_copy(update={"id": 9, "label": "new-009"})
    card.model_copy(update={"clusters": (*card.clusters[:3], last)}).save(model)
    for flags in ((), ("--truth", tmp_path / "truth.csv")):
        result = compare(colour_run, model, photos, *flags)
        assert result.exit_code == 0 and "(0 of 40 images)\n30 more" in result.output


def test_only_the_truth_tells_better_from_different(colour_run, model, photos, tmp_path):
    card, prototypes = ModelCard.load(model), np.load(colour_run / "results/prototypes.npy")
    card.with_head(prototypes[:3], np.zeros(3), card.clusters[:3], Calibration()).save(model)
    truth = ("--truth", tmp_path / "truth.csv")

    different = compare(model, colour_run, photos)
    assert different.exit_code == 1 and "25.0% (10 of 40" in different.output
    assert compare(model, colour_run, photos, "--max-changed", 0.25).exit_code == 0
    better = compare(model, colour_run, photos, *truth)
    assert better.exit_code == 0 and "all classes 40 75.0% 100.0%" in " ".join(
        better.output.split()
    )
    worse = compare(colour_run, model, photos, *truth)
    assert worse.exit_code == 1 and "on: all classes, yellow." in worse.output


def test_swapped_names_are_a_loss(colour_run, model, photos, tmp_path):
    rename(model, {0: "green", 1: "red"})
    assert compare(colour_run, model, photos).exit_code == 1
    assert (
        "green, red."
        in compare(colour_run, model, photos, "--truth", tmp_path / "truth.csv").output
    )


def test_equally_good_models_are_seldom_called_worse():
    right = np.random.default_rng(0).random((1000, 2, 200)) < 0.8
    assert 5 < sum(Score.of("", *pair, 0.025).worse for pair in right) <= 25
