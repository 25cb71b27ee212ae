import numpy as np
import pytest
from PIL import Image

from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs import rounds
from newkind.runs.groups import find_groups
from newkind.runs.results import Results
from newkind.runs.run import Run
from newkind.runs.training_set import with_groups
from tests.review.apps import BLUE, WHITE, YELLOW, Script
from tests.runs.synthetic import read_csv, write_run
from tests.runs.test_names import apply


@pytest.fixture
def dataset(pile):
    return Dataset(pile.parent / "shards")


def taught(data):
    """Path -> label, for the pile's images that training is given a label for."""
    rows = np.flatnonzero((data.labels >= 0) & (data.given < 0))
    return {data.dataset.path(row): data.known[data.labels[row]].label for row in rows}


def test_decisions_are_taught_and_guesses_only_hinted_at(run, dataset):
    app = Script.in_process(run)
    app.decide(BLUE[:3], "sky")
    app.decide(YELLOW[:1], "cat")
    app.decide(["known/green/0/0 é.png"], "cat")
    app.post("publish")
    app.decide(WHITE[:1], "not published")
    data = rounds.next_round(dataset, run, held_out_share=0, seed=0)
    decided = dict.fromkeys(BLUE[:3], "sky") | {YELLOW[0]: "cat", WHITE[0]: "not published"}
    assert taught(data) == decided
    sky = [cluster.label for cluster in data.known].index("sky")
    assert (data.known[sky].id, data.known[sky].status, data.next_id) == (12, "old", 14)
    assert (data.hints == sky).sum() > 6
    assert np.bincount(data.given[data.given >= 0]).tolist() == [4, 4]  # it was 5 and 3


def test_a_class_that_was_only_named_is_taught_by_its_surest_few(run, dataset, monkeypatch):
    monkeypatch.setattr(rounds, "ANCHORS", 3)
    apply(run, ["2,sky"])
    labels = taught(rounds.next_round(dataset, run, held_out_share=0, seed=0))
    assert list(labels.values()) == ["sky"] * 3 and labels.keys() < set(BLUE)
    released = rounds.next_round(dataset, run, held_out_share=0, seed=0, teach_guesses=True)
    assert len(taught(released)) == 12 + 8 + 8


def test_a_decision_outranks_the_model_of_each_later_round(run, dataset, tmp_path):
    Script.in_process(run).decide(BLUE[:1], "cat")
    paths = [dataset.path(row) for row in range(len(dataset))]
    for name in ("second", "third"):
        known = rounds.next_round(dataset, run, held_out_share=0, seed=0).known
        prototypes = np.eye(len(known), dtype=np.float32)
        all_in_one = prototypes[np.where(dataset.labels < 0, 2, dataset.labels)]
        identity = {"paths": paths, "digests": dataset.digests, "run_id": name}
        results, _ = write_run(
            *(tmp_path / name, all_in_one, dataset.labels, prototypes, known),
            previous_run=str(run),
            **identity,
        )
        Run(results.run).write_outputs()
        run = results.run
        rows = read_csv(run / "assignments.csv")
        others = [(r["path"], r["label"], r["source"]) for r in rows if r["label"] != "new-002"]
        assert others == [(BLUE[0], "cat", "person")]
        assert Script.in_process(run).csv() == (run / "assignments.csv").read_bytes()


@pytest.mark.parametrize("own_folders", [1, 2])
def test_carried_images_keep_their_groups(run, dataset, tmp_path, own_folders):
    results, bursts = Results(run), find_groups(dataset, "folders")
    for part in range(2):
        np.save(run / f"results/part-{part:05d}.groups.npy", bursts[part::2])
    summary = results.summary.model_copy(update={"grouped": True})
    (run / "results/summary.json").write_text(summary.model_dump_json())
    for n in range(2):
        (folder := tmp_path / "later" / str(n % own_folders)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (48, 36), (n, 99, 99)).save(folder / f"{n}.png")
    pack(None, tmp_path / "later", tmp_path / "shards")

    data = rounds.next_round(Dataset(tmp_path / "shards"), run, held_out_share=0, seed=0)
    groups = with_groups(data, "folders", 0, seed=0).group_of(data.rows)
    assert len(set(groups[:2])) == own_folders and len(set(groups[2:])) < len(groups) / 2
    assert groups[2:].tolist() == (2 + bursts[data.rows[2:] - 2]).tolist()
    assert with_groups(data, "none", 0, seed=0).groups is None
