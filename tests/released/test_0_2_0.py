"""What release 0.2.0 stored opens, whole, in every later one.

The archive was written in another folder, so its absolute paths lead nowhere, as after a move.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import newkind
from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.review.corrections import plan_import
from newkind.runs.results import Results
from newkind.runs.rounds import next_round
from newkind.runs.run import Run
from newkind.trainer.finish import outputs
from tests.processes import metric_lines
from tests.runs.projects import decide
from tests.runs.synthetic import newkind as command
from tests.runs.synthetic import read_csv
from tests.runs.test_names import contents
from tests.tiny import flags

pytestmark = pytest.mark.usefixtures("second_release")

FIRST = {"0-002.png": "sky", "0-006.png": "sky", "0-010.png": "sky"}
FIRST |= {"0-003.png": "sun", "0-007.png": "sun"}
SECOND = {"1-002.png": "snow", "1-005.png": "snow"}


def decisions(run):
    return {decision.path: decision.label for decision in run.state.standing.decisions}


def stored(file):
    return {row["path"]: (row["label"], row["source"]) for row in read_csv(Path(file))}


def test_a_published_run_reads_as_it_was_written_and_stays_unchanged():
    run = Run(Path("first"))
    before = contents(run.folder)
    assert run.is_published and run.card.head and run.edited_copy is None
    assert run.card.id == ModelCard.load(Path("live")).id
    assert decisions(run) == FIRST
    assert run.state.standing.different == {frozenset(["sky", "sun"])}
    assert {a.path: (a.label, a.source) for a in run.assignments()} == stored(
        "first/assignments.csv"
    )
    assert not plan_import(run, Path("first/assignments.csv").read_bytes(), "its own").labels
    assert contents(run.folder) == before


def test_its_steps_can_be_reverted_and_added_to():
    run = Run(Path("first"))
    [naming] = [entry for entry in run.history() if entry.summary.endswith("to sun")]
    run.revert(naming.id)
    decide(run, ["0-000.png"], "sky")
    unnamed = naming.summary.split()[1]
    expected = FIRST | {"0-003.png": unnamed, "0-007.png": unnamed, "0-000.png": "sky"}
    assert decisions(Run(Path("first"))) == expected
    run.publish()
    assert stored("first/assignments.csv")["0-000.png"] == ("sky", "person")


def test_unpublished_decisions_count_and_an_undone_one_can_be_redone():
    run = Run(Path("second"))
    assert not run.is_published and decisions(run) == SECOND
    assert {a.path: (a.label, a.source) for a in run.assignments()} == stored("second-now.csv")
    run.redo()
    assert decisions(run) == SECOND | {"1-008.png": "red"}


def test_a_third_round_takes_over_both_or_names_the_run_that_is_gone():
    dataset = Dataset("stopped/shards")
    data = next_round(dataset, Path("second"), held_out_share=0, seed=0)
    names = data.carried.past.names
    carried = {data.images.path(row): names[id] for row, id in data.carried.decisions.items()}
    assert carried == FIRST | SECOND
    assert {cluster.label for cluster in data.known} == {"green", "red", "sky", "sun", "snow"}
    shutil.rmtree("first")
    with pytest.raises(UserError, match="first, which is not there"):
        next_round(dataset, Path("second"), held_out_share=0, seed=0)


@pytest.mark.slow
def test_a_stopped_later_round_goes_on_from_its_step_and_finishes(monkeypatch):
    monkeypatch.setattr(outputs, "publish", lambda *_: None)
    [checkpoint] = sorted(Path("stopped/checkpoints").iterdir())[-1:]
    assert checkpoint.name.endswith("07")
    command("train", "--config", "stopped/config.json")
    assert len(metric_lines(Path("stopped"))) == 4
    results = Results(Path("stopped"))
    assert {"sky", "sun"} < {cluster.label for cluster in results.summary.clusters}
    paths = {path for block in results.blocks(earlier=True) for path in block.paths}
    assert FIRST.keys() | SECOND.keys() < paths


@pytest.mark.slow
def test_its_model_answers_as_it_did_and_its_history_rolls_back():
    expected = stored("first/assignments.csv")
    found = newkind.predict("live", [Path("pictures/unlabelled", path) for path in expected])
    assert [answer.label for answer in found] == [label for label, _ in expected.values()]
    assert command("history", "live").count(ModelCard.load(Path("live")).id) >= 2
    command("rollback", "live")
    assert "sky" not in {cluster.label for cluster in ModelCard.load(Path("live")).clusters}


def test_its_capture_is_a_pile():
    pack(None, "capture", "captured")
    assert len(Dataset("captured")) == 3


def test_its_exports_are_replaced_by_ones_with_all_of_their_content():
    parquet = pytest.importorskip("pyarrow.parquet")
    with np.load("embeddings.npz") as file:
        arrays = dict(file)
    table = parquet.read_table("first.parquet").sort_by("path")
    command("embeddings", "first", "--out", "embeddings.npz")
    command("dataset", "first", "--format", "parquet", "--out", "first.parquet")
    with np.load("embeddings.npz") as file:
        for name in arrays.keys() - {"format_version"}:
            np.testing.assert_array_equal(file[name], arrays[name], name)
    again = parquet.read_table("first.parquet").sort_by("path")
    assert again.select(table.column_names).to_pydict() == table.to_pydict()


@pytest.mark.slow
def test_a_later_round_holds_every_round_and_leaves_the_test_set_out():
    folders = ("--unlabelled", "pictures/unlabelled", "--labelled", "pictures/labelled")
    command(
        "dataset", "first", "--format", "imagefolder", "--test", 0.25, "--out", "split", *folders
    )
    test_set = Run(Path("first")).state.standing.set_aside
    inputs = ("--labelled", "pictures/labelled", "--unlabelled", "later/unlabelled")
    tiny = flags({"model.backbone": "backbone", "model.image_size": 32, "export.precisions": []})
    said = command("discover", "--from", "first", *inputs, "--out", "next", "--quick", *tiny)
    assert "Carried over from first" in said

    run = Run(Path("next"))
    items = [*run.assignments(), *run.assignments(labelled=True)]
    assert len(items) == 20 + 32 + 24 and decisions(run) == FIRST
    assert test_set and {a.digest for a in items if a.fresh} == test_set
    before = stored("first/assignments.csv")
    assert {a.path: (a.label, a.source) for a in items if a.round == 1} == before
