import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from newkind.core.card import Cluster, ModelCard
from newkind.core.errors import UserError
from newkind.runs.names import renamed, tidy
from tests.runs.synthetic import newkind, old_and_new, read_csv, unit, write_run


def apply(run, rows, *options, tag="run-12e45678"):
    file = run.parent / "names.csv"
    lines = "".join(f"{tag},{row}\n" for row in rows)
    file.write_text("run,cluster,name\n" + lines, encoding="utf-8")
    return newkind("name", run, file, *options)


def answers(run):
    rows = read_csv(run / "assignments.csv")
    return Counter((int(row["cluster"]), row["label"], row["status"]) for row in rows)


def contents(run):
    return {
        f: f.read_bytes()
        for f in run.rglob("*")
        if f.is_file() and f.suffix != ".sha256" and "lock" not in f.name
    }


def test_naming_changes_the_map_the_assignments_and_the_report_and_nothing_else(run):
    before = contents(run)
    assert "new-002 -> sky" in apply(run, ["2,sky", "5, sky ", "9,cat"])
    after = contents(run)
    changed = {file.name for file in after if after[file] != before.get(file)}
    assert changed == {"model.json", "assignments.csv", "report.html"}
    named = {key: count for key, count in answers(run).items() if key[0] > 1}
    assert named == {(2, "sky", "new"): 12, (5, "sky", "new"): 12, (9, "cat", "old"): 12}


@pytest.mark.parametrize("how", ["empty names", "--reset"])
def test_naming_is_undone_to_the_byte(run, how):
    before = contents(run)
    apply(run, ["2,sky", "5,sky", "9,cat"])
    if how == "--reset":
        newkind("name", run, "--reset")
    else:
        apply(run, ["2,", "5,new-005", "9,"])
    assert contents(run) == before


def test_an_old_class_can_be_renamed_and_stays_old(run):
    apply(run, ["1,feline", "9,feline"])
    assert {key for key in answers(run) if "feline" in key} == {
        (1, "feline", "old"),
        (9, "feline", "old"),
    }


@settings(max_examples=50, deadline=None)
@given(st.text(max_size=12))
def test_a_tidy_name_stays_as_it_is_and_fits_into_xml(typed):
    name = tidy(typed)
    assert tidy(name) == name == tidy(f"\ufeff{typed} \u200b")
    assert (ElementTree.fromstring(f"<a>{escape(name)}</a>").text or "") == name


def test_a_cluster_that_the_file_leaves_out_keeps_its_name(run):
    apply(run, ["2,sky"])
    apply(run, ["5.0,sun"])
    assert [c.label for c in ModelCard.load(run).clusters[2:4]] == ["sky", "sun"]


def test_merged_clusters_add_up_their_confidence(tmp_path):
    run = tmp_path / "run"
    between = unit(np.array([[0.0, 1, 1]]).repeat(2, axis=0))
    write_run(run, between, np.full(2, -1), np.eye(3, dtype="f4"), old_and_new(["cat"], [1, 2]))
    assert float(read_csv(run / "assignments.csv")[0]["confidence"]) == pytest.approx(0.5, abs=0.01)
    apply(run, ["1,owl", "2,owl"])
    assert float(read_csv(run / "assignments.csv")[0]["confidence"]) > 0.99


def test_a_name_like_a_formula_stays_text_in_the_assignments(run):
    apply(run, ["2,=1+1"])
    assert ModelCard.load(run).clusters[2].label == "=1+1"
    assert answers(run)[2, "'=1+1", "new"] == 12


@pytest.mark.parametrize(
    ("rows", "tag", "message"),
    [
        (["2,sky"], "run-abc", "made for 'run-abc'"),
        (["2,sky"], "", "which run"),
        (["2,sky", "3,sun"], None, "no cluster 3"),
        (["2,sky", "2,sun"], None, "line 3"),
        (["two,sky"], None, "not a cluster"),
        (["2,caf\u00c3\u00a9"], None, "wrong encoding"),
        (["2,Cat"], None, "'Cat' and 'cat'"),
        (["2,sky", "5,SKY"], None, "'SKY' and 'sky'"),
        (["2,new-005"], None, "unnamed"),
        (["2," + "x" * 201], None, "200 characters"),
    ],
)
def test_a_file_that_cannot_be_applied_changes_nothing(run, rows, tag, message):
    before = contents(run)
    with pytest.raises(UserError, match=message):
        apply(run, rows, tag="run-12e45678" if tag is None else tag)
    assert contents(run) == before


def test_an_old_name_is_recognised_however_its_accents_were_typed(run):
    trained = old_and_new(["cafe\u0301"], [7])
    card = ModelCard.load(run).model_copy(update={"clusters": tuple(trained)})
    joined = renamed(card, trained, {7: "caf\u00e9"}).clusters[1]
    assert joined == Cluster(id=7, label="cafe\u0301", status="old")


def test_a_folder_that_is_not_a_run_is_not_created(tmp_path):
    with pytest.raises(UserError, match="not a finished run"):
        newkind("name", tmp_path / "typo", "--reset")
    assert not (tmp_path / "typo").exists()


@pytest.mark.slow
def test_every_command_on_results_works_without_the_train_extra(run, tmp_path):
    table = run / "assignments.csv"
    commands = [
        ["name", run, "--reset"],
        ["report", run],
        ["evaluate", run, "--truth", table],
        ["sort", run, "--out", tmp_path / "sorted"],
        ["embeddings", run, "--out", tmp_path / "e.npz"],
    ]
    program = f"""
import sys
from newkind.core.failure import TRAIN_EXTRA
sys.modules.update(dict.fromkeys(TRAIN_EXTRA - {{"torch"}}))
from newkind.cli.main import app
for command in {[list(map(str, command)) for command in commands]!r}:
    app(command, standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (tmp_path / "e.npz").is_file()
