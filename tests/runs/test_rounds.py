import json
import shutil

import numpy as np
import pytest
from PIL import Image

from newkind.core.answers import decide as answer
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs.decisions import Step
from newkind.runs.groups import find_groups
from newkind.runs.results import Results
from newkind.runs.rounds import describe_carried, next_round, training
from newkind.runs.run import Run
from newkind.runs.training_set import with_groups
from newkind.trainer.finish.calibration import calibrate
from tests.runs.projects import Project, decide, embedding, images, item, labels, reject, rename

KNOWN = {"cat": images("cat", 0, 4), "dog": [*images("dog", 0, 4), "cat-99.png"]}
PILE = [*images("cat", 10, 16), *images("dog", 10, 16), *images("owl", 0, 8), *images("fox", 0, 8)]
SECOND = [*images("cat", 20, 23), *images("elk", 0, 6)]
THIRD = images("dog", 30, 33)


@pytest.fixture(scope="module")
def _first(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.discover("first", KNOWN, PILE, new=["owl", "fox"])
    return project.root


@pytest.fixture
def project(_first, tmp_path):
    """`first` knows cat (0) and dog (1), and has found the owls (2) and foxes (3)."""
    return Project(shutil.copytree(_first, tmp_path / "project"))


@pytest.fixture
def first(project):
    return Run(project.root / "first")


def learnt(data):
    """File name -> label, for the images that training has a label for."""
    rows = data.rows[data.labels[data.rows] >= 0].tolist()
    return {data.images.path(r).split("/")[-1]: data.known[data.labels[r]].label for r in rows}


def decisions(run):
    return {d.path.split("/")[-1]: d.label for d in run.state.standing.decisions}


def test_decisions_are_learnt_and_predictions_only_place_the_prototypes(project, first):
    rename(first, "new-002", "owl")
    decide(first, ["owl-0.png", "owl-1.png"], "owl")
    decide(first, ["cat-99.png"], "cat")
    data = project.training_set("second", KNOWN, SECOND, "first")
    expected = {name: name.split("-")[0] for names in KNOWN.values() for name in names}
    assert learnt(data) == expected | {"owl-0.png": "owl", "owl-1.png": "owl"}
    known = {
        c.label: (c.id, c.status, (data.pseudo_labels == at).sum())
        for at, c in enumerate(data.known)
    }
    assert known["owl"][:2] == (2, "old") and known["new-003"][:2] == (3, "new")
    assert known["owl"][2] > 3 and known["new-003"][2] > 3
    assert "first: 3 named classes; 1 unnamed clusters; 3 decisions; 28" in describe_carried(data)


def test_a_class_that_was_only_named_is_learnt_from_a_few_members(project, first, monkeypatch):
    monkeypatch.setattr(training, "ANCHORS", 3)
    rename(first, "new-002", "owl")
    owls = [
        n
        for n, c in learnt(project.training_set("second", {}, SECOND, "first")).items()
        if c == "owl"
    ]
    assert len(owls) == 3 and set(owls) < set(images("owl", 0, 8))


def test_three_rounds_are_one_data_set(project, first):
    rename(first, "new-002", "owl")
    decide(first, ["fox-0.png"], "dog")
    decide(first, ["cat-99.png"], "cat")
    decide(first, ["dog-10.png"], "junk")
    second = project.discover("second", KNOWN, SECOND, "first", new=["elk"])
    assert second.is_published
    decide(second, ["elk-0.png"], "elk")
    decide(second, ["owl-7.png"], "cat")  # an image of the first round
    third = project.discover("third", KNOWN, THIRD, "second")

    made = {"fox-0.png": "dog", "cat-99.png": "cat", "dog-10.png": "junk"}
    made |= {"elk-0.png": "elk", "owl-7.png": "cat"}
    assert decisions(third) == made and made.items() <= labels(third).items()
    pile = {a.path: a for a in third.assignments()}
    rounds = dict.fromkeys(PILE, 1) | dict.fromkeys(SECOND, 2) | dict.fromkeys(THIRD, 3)
    assert {path: a.round for path, a in pile.items()} == rounds
    assert pile["dog-10.png"].junk and pile["owl-0.png"].cluster == 2
    assert sorted(a.path for a in third.assignments(this_round=True)) == THIRD
    original = project.root / "photos/first/pile/owl-0.png"
    assert third.images.read(pile["owl-0.png"].row) == original.read_bytes()


def test_publishing_a_small_round_keeps_the_earlier_classes(project, first):
    rename(first, "new-002", "owl")
    rename(first, "new-003", "fox")
    decide(first, ["cat-99.png"], "cat")
    second = project.discover("second", {}, images("cat", 20, 24), "first")
    decide(second, ["cat-20.png"], "cat")
    card = second.publish()
    fresh = [name for kind in ("cat", "dog", "owl", "fox") for name in images(kind, 50, 55)]
    points = np.array([embedding(name) for name in fresh])
    answers = answer(card, points, points @ second.results.prototypes.T)
    assert card.head and [a.label for a in answers] == [name.split("-")[0] for name in fresh]


def test_a_round_that_nobody_reviewed_serves_what_earlier_reviews_taught(project, first):
    taught = images("fox", 0, 4)
    decide(first, taught, "vixen")
    second = project.discover("second", {}, images("cat", 20, 24), "first")
    points = np.array([embedding(name) for name in images("fox", 50, 55)])
    answers = answer(second.card, points, np.zeros((len(points), len(second.results.prototypes))))
    assert second.is_published and not second.history()
    assert {a.label for a in answers} == {"vixen"}


def test_an_unnamed_cluster_stays_in_doubt_until_it_is_named(project, first):
    calibration = calibrate(first.results)
    novelty = calibration.novelty.model_copy(update={"chance_real": {2: 0.7, 3: 0.8}})
    doubting = {"calibration": calibration.model_copy(update={"novelty": novelty})}
    first.card.model_copy(update=doubting).save(first.folder)
    rename(first, "new-002", "owl")
    second = project.discover("second", KNOWN, SECOND, "first", new=["elk"])
    assert calibrate(second.results).novelty.chance_real == {3: 0.8}


def test_rejections_and_other_answers_are_carried_on(project, first):
    rename(first, "new-002", "owl")
    reject(first, "owl-0.png", "owl")
    members = first.items.digests[[item(first, "fox-0.png"), item(first, "fox-1.png")]].tolist()
    first.take(lambda _: Step("More", different=[("owl", "new-003")], dismissed=[members]))
    second = project.discover("second", KNOWN, SECOND, "first", new=["elk"])
    rename(second, "owl", "bird")
    third = project.discover("third", KNOWN, THIRD, "second")
    standing = third.state.standing
    assert [(r.path, r.label) for r in standing.rejections] == [("owl-0.png", "bird")]
    assert standing.different == {frozenset(["bird", "new-003"])}
    assert standing.dismissed == (frozenset(members),)
    assert labels(third)["owl-0.png"] != labels(third)["owl-1.png"] == "bird"


def test_an_old_name_still_means_its_class(project, first):
    rename(first, "cat", "feline")
    second = project.discover("second", KNOWN, SECOND, "first", new=["elk"])
    rename(second, "dog", "feline")
    third = project.discover("third", KNOWN, THIRD, "second")
    assert {(a.cluster, a.label) for a in third.assignments(labelled=True)} == {(0, "feline")}
    assert {"cat", "dog"}.isdisjoint(cluster.label for cluster in third.card.clusters)


def test_a_named_class_with_no_image_is_kept(project, first):
    decide(first, ["fox-0.png"], "lynx")
    id = first.state.classes[first.state.index["lynx"]].id
    decide(first, ["fox-0.png"], "new-003")
    second = project.discover("second", KNOWN, SECOND, "first", new=["elk"])
    decide(second, ["cat-20.png"], "cat")
    assert "lynx" not in labels(second).values()
    third = project.discover("third", KNOWN, THIRD, "second")
    assert third.state.names[id] == "lynx"


def test_work_in_an_earlier_run_reaches_the_round_after_next(project, first):
    decide(first, ["owl-0.png", "owl-1.png"], "cat")
    second = project.discover("second", KNOWN, SECOND, "first", new=["elk"])
    decide(second, ["owl-1.png"], "dog")
    rename(first, "new-003", "fox")
    decide(first, ["owl-0.png", "owl-1.png"], "hawk")  # its id is the elks' in the second round
    third = project.discover("third", KNOWN, THIRD, "second")
    assert decisions(third) == {"owl-0.png": "hawk", "owl-1.png": "dog"}
    assert labels(third)["fox-0.png"] == "fox" and labels(third)["elk-0.png"] == "new-004"


@pytest.mark.parametrize("moved", ["the project", "the first run"])
def test_runs_find_each_other_after_a_move(project, first, moved):
    decide(first, ["owl-0.png"], "owl")
    project.discover("second", {}, SECOND, "first", new=["elk"])
    summary = (project.root / "second/results/summary.json").read_text()
    assert str(project.root) not in summary and json.loads(summary)["previous_run"] == "../first"
    if moved == "the project":
        project = Project(project.root.rename(project.root.with_name("renamed")))
    else:
        first.folder.rename(project.root / "round one")
    assert decisions(project.discover("third", {}, THIRD, "second")) == {"owl-0.png": "owl"}


def test_a_deleted_run_is_named_and_loses_no_decision(project, first):
    decide(first, ["owl-0.png"], "owl")
    decide(first, ["cat-99.png"], "cat")
    project.discover("second", KNOWN, SECOND, "first", new=["elk"])
    shutil.rmtree(first.folder)
    second = Run(project.root / "second")
    [owl] = [a for a in second.assignments() if a.source == "person"]
    assert owl.label == "owl" and second.images.source(owl.row).endswith("first/pile/owl-0.png")
    with pytest.raises(
        UserError, match=r"28 images of the earlier run .*first, but that run is gone"
    ):
        project.training_set("third", KNOWN, THIRD, "second")
    fourth = project.discover("fourth", KNOWN, THIRD + PILE, "second")
    assert decisions(fourth) == {"owl-0.png": "owl", "cat-99.png": "cat"}


def test_starting_a_rounds_review_again_keeps_what_it_inherited(project, first):
    decide(first, ["owl-0.png"], "owl")
    second = project.discover("second", {}, SECOND, "first", new=["elk"])
    decide(second, ["elk-0.png"], "elk")
    (second.folder / "review.sqlite").unlink()
    assert decisions(second) == {"owl-0.png": "owl"}


def test_a_test_set_stays_out_of_every_later_round(project, first):
    held = ["owl-0.png", "fox-0.png", "cat-0.png"]
    decide(first, ["owl-0.png", "owl-1.png"], "new-002")
    first.set_aside(first.items.rows[[item(first, name) for name in held]])
    assert not any(a.fresh for a in first.assignments())
    project.discover("second", KNOWN, SECOND, "first", new=["elk"])
    data = project.training_set("plan", KNOWN, [*THIRD, "fox-0.png"], "second")
    trained = {data.images.path(row).split("/")[-1] for row in data.rows.tolist()}
    assert trained.isdisjoint(held) and "owl-1.png" in trained and len(data.set_aside) == 2
    third = project.discover("third", KNOWN, [*THIRD, "fox-0.png"], "second")
    every = [*third.assignments(), *third.assignments(labelled=True)]
    assert sorted(a.path.split("/")[-1] for a in every if a.fresh) == sorted(held)


@pytest.mark.parametrize("own_folders", [1, 2])
def test_earlier_images_keep_their_groups(run, pile, tmp_path, own_folders):
    bursts = find_groups(Dataset(pile.parent / "shards"), "folders")
    for part in range(2):
        np.save(run / f"results/part-{part:05d}.groups.npy", bursts[part::2])
    summary = Results(run).summary.model_copy(update={"grouped": True})
    (run / "results/summary.json").write_text(summary.model_dump_json())
    for n in range(2):
        folder = tmp_path / "later" / str(n % own_folders)
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (48, 36), (n, 99, 99)).save(folder / f"{n}.png")
    pack(None, tmp_path / "later", tmp_path / "shards")

    data = next_round(Dataset(tmp_path / "shards"), run, held_out_share=0, seed=0)
    groups = with_groups(data, "folders", 0, seed=0).group_of(data.rows)
    assert len(set(groups[:2])) == own_folders and len(set(groups[2:])) < len(groups) / 2
    assert groups[2:].tolist() == (2 + bursts[data.rows[2:] - 2]).tolist()
    assert with_groups(data, "none", 0, seed=0).groups is None
