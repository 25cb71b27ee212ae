import numpy as np
import pytest

from newkind.core.card import Calibration, Cluster, ModelCard
from newkind.core.errors import UserError
from newkind.core.images import Preprocessing
from newkind.serving.loop.compare import ModelAnswers, scores_by_class
from newkind.serving.loop.regression import PairedScore
from newkind.serving.loop.renames import renamed_classes
from newkind.serving.loop.set_aside import find_test_set
from newkind.serving.loop.verdict import judge_accuracy
from newkind.serving.model import load_model
from tests.runs.projects import Project, decide, images, item
from tests.serving.colours import LABELS, picture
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


@pytest.mark.slow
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
    assert "is better: +25.0 points, 95% interval +9.3 to +38.3" in better.output
    assert better.output.endswith("Verdict: the new model passes.\n")

    worse = compare(colour_run, model, photos, *truth)
    assert worse.exit_code == 1 and "Clearly worse: yellow, from 10 to 0 right" in worse.output
    assert worse.output.endswith("it is worse overall; it is clearly worse on yellow.\n")
    assert compare(colour_run, model, photos, *truth, "--accept-worse", "yellow").exit_code == 0
    assert compare(colour_run, model, photos, *truth, "--accept-worse", "red").exit_code == 1
    with pytest.raises(UserError, match="no such class"):
        compare(colour_run, model, photos, *truth, "--accept-worse", "yelow")


def test_swapped_names_are_a_loss(colour_run, model, photos, tmp_path):
    rename(model, {0: "green", 1: "red"})
    assert compare(colour_run, model, photos).exit_code == 1
    result = compare(colour_run, model, photos, "--truth", tmp_path / "truth.csv")
    assert "clearly worse on green, red." in result.output


@pytest.mark.slow
def test_with_no_images_it_uses_what_a_person_labelled_in_the_test_set(
    colour_run, tmp_path, monkeypatch
):
    labelled = {"cat": images("cat", 0, 6), "dog": images("dog", 0, 6)}
    run = Project(tmp_path).discover("first", labelled, images("owl", 0, 8), new=["owl"])
    colours = load_model(colour_run, device="cpu")  # that run has no graph of its own
    monkeypatch.setattr("newkind.serving.model.load_model", lambda *_, **__: colours)
    with pytest.raises(UserError, match="no images to compare on"):
        command("compare", colour_run, run.folder)

    decide(run, ["owl-0.png", "owl-1.png"], "owl")
    names = ["cat-0.png", "owl-0.png", "owl-2.png"]
    run.set_aside(run.items.rows[item(run, name)] for name in names)
    assert sorted(find_test_set(run.folder / "model").truth.values()) == ["cat", "owl"]
    result = command("compare", colour_run, run.folder)
    assert "the 2 labelled items" in result.output and "saw 2 of them" in result.output
    assert result.exit_code == 0 and "all classes 2 " in " ".join(result.output.split())


def card_of(run_id, *labels):
    clusters = [Cluster(id=id, label=label, status="old") for id, label in enumerate(labels)]
    return ModelCard(run_id=run_id, preprocessing=Preprocessing(size=16), clusters=clusters)


def test_ids_tell_a_rename_or_a_merge_from_a_class_that_another_run_dropped():
    old = card_of("first", "ant", "bee", "cat", "dog")
    assert renamed_classes(old, card_of("second", "ant", "wasp", "cat", "cat")) == {
        "bee": "wasp",
        "dog": "cat",
    }
    assert renamed_classes(old, card_of("unrelated", "ant", "cat", "dog")) == {}


def test_a_renamed_class_is_judged_under_its_new_name_though_it_has_swallowed_another():
    truth = {f"{n}": "bee" if n < 10 else "fly" for n in range(40)}
    old = ModelAnswers(card_of("run", "bee"), dict.fromkeys(truth, "bee"), 1, 0, 0)
    new = ModelAnswers(card_of("run", "wasp"), dict.fromkeys(truth, "wasp"), 1, 0, 0)
    assert scores_by_class(old, new, truth) == {"fly": (30, 0, 0, 0), "wasp": (10, 10, 0, 0)}


def test_three_classes_that_fall_from_18_to_12_fail_though_the_whole_is_better():
    scores = {f"same {n}": PairedScore(24, 18, n % 3, (n + 1) % 3) for n in range(20)}
    scores |= {f"found {n}": PairedScore(24, 0, 0, 20) for n in range(2)}
    fallen = {"a": (6, 0), "b": (6, 0), "it's c": (7, 1)}
    scores |= {name: PairedScore(24, 18, *counts) for name, counts in fallen.items()}
    result = judge_accuracy(scores)
    assert result.failures == ["it is clearly worse on a, b, it's c"]
    assert "the new model is better" in result.findings[0]
    assert not judge_accuracy(scores, accepted=fallen).failures


@pytest.mark.parametrize("classes", [3, 25])
def test_an_equally_good_model_passes_nine_times_in_ten(classes):
    right = np.random.default_rng(0).random((200, classes, 2, 24)) < 0.9
    trials = [{f"{n}": PairedScore.of(*pair) for n, pair in enumerate(trial)} for trial in right]
    assert 0 < sum(bool(judge_accuracy(scores).failures) for scores in trials) <= 20


def test_the_interval_covers_the_true_change_95_times_in_100():
    counts = np.random.default_rng(0).multinomial(200, [0.1, 0.04, 0.86], 2000)
    intervals = [PairedScore(200, 150, lost, gained).interval() for lost, gained, _ in counts]
    assert 0.94 < np.mean([low < -0.06 < high for low, high in intervals]) < 0.97
