import shutil
import subprocess
import sys

import numpy as np
import pytest

from newkind.core.answers import decide
from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.runs.results import Results
from newkind.runs.run import Conflict, Run
from tests.review.apps import BLUE, GREEN, WHITE, YELLOW, Script
from tests.runs.synthetic import blobs, means, newkind, old_and_new, read_csv, write_run
from tests.runs.test_names import apply, contents


def served(run):
    """Path -> what the model folder alone answers."""
    results, card = Results(run), ModelCard.load(run)
    return {
        path: answer.label
        for block in results.blocks()
        for path, answer in zip(
            block.paths,
            decide(card, block.embeddings, block.embeddings @ results.prototypes.T),
            strict=True,
        )
    }


def written(run, column="label"):
    return {row["path"]: row[column] for row in read_csv(run / "assignments.csv")}


def edit(run, path, label):
    file = run / "assignments.csv"
    lines = [line.split(",") for line in file.read_text(encoding="utf-8").splitlines()]
    rows = [[*cells[:2], label, *cells[3:]] if cells[0] == path else cells for cells in lines]
    file.write_text("\n".join(map(",".join, rows)), encoding="utf-8")
    return file.read_bytes()


def test_publishing_writes_what_the_app_shows_and_the_model_agrees(run, app):
    app.decide(BLUE[:3], "sky")
    app.decide(WHITE[:4], "junk")
    app.post("rename", label="new-002", name="sky")
    app.post("rename", label="new-009", name="junk")
    assert not app.get("state")["published"]
    unpublished = list(Run(run).assignments())
    assert {a.label for a in unpublished if a.source == "person"} == {"sky", "junk"}

    assert app.post("publish") == {"model": ModelCard.load(run).id, "kept": None}
    assert app.get("state")["published"] and list(Run(run).assignments()) == unpublished
    assert (run / "assignments.csv").read_bytes() == app.csv()
    assert written(run).items() <= served(run).items()
    assert {served(run)[path] for path in BLUE} == {"sky"}
    assert {a.path for a in Run(run).assignments() if a.junk} == set(WHITE)
    assert "A person decided 7 images" in (run / "report.html").read_text(encoding="utf-8")


def test_names_alone_keep_the_trained_head_and_undoing_all_restores_the_model(run, app):
    before = contents(run)
    app.post("rename", label="new-002", name="sky")
    app.post("rename", label="new-005", name="sky")
    app.post("publish")
    assert ModelCard.load(run).head is None and written(run, "cluster")[YELLOW[0]] == "5"
    assert (run / "assignments.csv").read_bytes() == app.csv()
    app.decide(BLUE[:1], "cat")
    app.post("publish")
    for _ in range(3):
        app.post("undo")
    app.post("publish")
    assert before.items() <= contents(run).items()


def test_a_second_export_keeps_what_was_published_and_publishes_nothing_more(run, app):
    exported = ModelCard.load(run)
    app.decide(BLUE[:3], "sky")
    app.post("publish")
    model, published = ModelCard.load(run).id, app.csv()
    app.decide(YELLOW[:3], "sun")
    shutil.rmtree(run / "model")
    exported.save(run / "model")
    Run(run).write_outputs()
    assert ModelCard.load(run).id == model
    assert (run / "assignments.csv").read_bytes() == published
    assert app.labels(YELLOW[:3]) == {"sun"}


def test_decisions_survive_the_name_command_and_follow_their_class(run, app):
    app.decide(BLUE[:2], "new-002")
    app.decide(YELLOW[:2], "sun")
    apply(run, ["2,sky", "9,snow"])
    assert [written(run)[paths[0]] for paths in (BLUE, YELLOW, WHITE)] == ["sky", "sun", "snow"]
    assert (run / "assignments.csv").read_bytes() == app.csv()
    newkind("name", run, "--reset")
    assert [written(run)[paths[0]] for paths in (BLUE, YELLOW, WHITE)] == ["sky", "sun", "new-009"]
    assert list(written(run, "source").values()).count("person") == 4


def test_a_corrected_label_is_what_the_exports_get(run, app):
    [wrong] = app.get("mistakes")["images"]
    assert (wrong["path"], wrong["suggested"]) == ("known/green/0/0 é.png", "cat")
    app.decide([wrong["path"]], "cat")
    app.post("publish")
    labels = {a.path: a.label for a in Run(run).assignments(labelled=True)}
    assert labels[wrong["path"]] == "cat" and len(labels) == 8


def test_an_earlier_rounds_class_with_no_image_here_stays_in_the_model(tmp_path):
    features, labels, truth = blobs([30] * 4, old=2)
    here = truth != 2
    clusters = old_and_new("abc", [3])
    write_run(tmp_path, features[here], labels[here], means(features, truth), clusters)
    app = Script.in_process(tmp_path)
    app.post("decisions", decisions=[{"id": app.get("next")["images"][0]["id"], "label": "d"}])
    app.post("publish")
    scores = features[~here] @ Results(tmp_path).prototypes.T
    answers = decide(ModelCard.load(tmp_path), features[~here], scores)
    assert np.mean([answer.label == "c" for answer in answers]) > 0.9


def test_an_edited_file_is_kept_and_only_its_edits_become_decisions(run):
    edited = edit(run, GREEN[0], "dog")
    app = Script.in_process(run)
    assert app.get("state")["edited"]
    app.decide(BLUE[:3], "sky")
    app.post("rename", label=app.labels(WHITE).pop(), name="ice")
    kept = app.post("publish")["kept"]
    assert [file.read_bytes() for file in run.glob("assignments.edited-*")] == [edited]
    assert not app.get("state")["edited"]

    assert "Import 1 image in dog" in newkind("review", run, "--import", kept, "--publish")
    people = {path for path, source in written(run, "source").items() if source == "person"}
    assert people == {GREEN[0], *BLUE[:3]} and written(run)[GREEN[0]] == "dog"


def test_every_row_of_a_plain_table_is_a_decision_and_a_bad_one_stops_all(run, app, tmp_path):
    table = f"Path;Label\r\n{BLUE[0]};sky\r\n {YELLOW[0].replace('/', chr(92))} ;new-005\r\n"
    (file := tmp_path / "bad.csv").write_text(table + "gone.png;sky", encoding="utf-8")
    with pytest.raises(UserError, match=r"line 4.*gone\.png"):
        newkind("review", run, "--import", file)
    assert app.get("state")["decided"] == 0
    assert app.client.post("/api/import", content=table.encode("utf-16")).is_success
    assert app.get("state")["decided"] == 2


def test_each_box_is_an_item_with_a_row_of_its_own(tmp_path):
    features, labels, truth = blobs([20] * 3, old=1)
    paths = [f"{row // 2}.jpg#xywh={row % 2},5,30,40" for row in range(60)]
    write_run(
        tmp_path, features, labels, means(features, truth), old_and_new("a", [1, 2]), paths=paths
    )
    app = Script.in_process(tmp_path)
    box = app.get("next")["images"][0]
    assert "has boxes" in app.decide([box["path"]], "owl", 400)["error"]
    app.post("decisions", decisions=[box | {"id": None, "label": "owl"}])
    app.post("publish")
    [row] = (row for row in read_csv(tmp_path / "assignments.csv") if row["source"] == "person")
    assert list(row)[5:] == ["source", "x", "y", "width", "height", "unfamiliar", "written"]
    assert [row[key] for key in ("path", "x", "height")] == [box["path"], str(box["x"]), "40"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("killed_in", "label"), [("ModelCard, 'save'", "new-002"), ("staging, '_keep_edits'", "sky")]
)
def test_a_killed_name_leaves_all_of_the_old_or_all_of_the_new(run, tmp_path, killed_in, label):
    (names := tmp_path / "names.csv").write_text("run,cluster,name\nrun-12e45678,2,sky\n")
    program = f"""
import os
from newkind.cli.main import app
from newkind.core.card import ModelCard
from newkind.runs import staging
setattr({killed_in}, lambda *_: os._exit(9))
app(["name", {str(run)!r}, {str(names)!r}])
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    Run(run)
    assert served(run)[BLUE[0]] == written(run)[BLUE[0]] == label
    assert f"<h3>{label}</h3>" in (run / "report.html").read_text(encoding="utf-8")
    apply(run, ["5,sun"])
    assert not [*run.glob(".staged*"), *run.glob("assignments.edited*")]


def test_work_after_a_restored_log_is_not_taken_for_published(run, app):
    app.decide(BLUE[:1], "sky")
    copy = (run / "review.sqlite").read_bytes()
    app.decide(YELLOW[:1], "sun")
    app.post("publish")
    (run / "review.sqlite").write_bytes(copy)
    app.decide(YELLOW[:1], "cat")
    assert not app.get("state")["published"]
    assert {a.label for a in Run(run).assignments() if a.path == YELLOW[0]} == {"cat"}


def test_a_moved_run_is_not_made_again(run, app):
    app.decide(BLUE[:1], "sky")
    opened = Run(run)
    run.rename(run.with_name("moved"))
    for act in (opened.publish, opened.undo):
        with pytest.raises(UserError, match="moved"):
            act()
    assert not run.exists()


def test_a_draft_is_not_published_once_another_decision_has_come(run, app):
    app.decide(BLUE[:1], "sky")
    opened = Run(run)
    draft = opened.draft()
    app.decide(YELLOW[:1], "sun")
    with pytest.raises(Conflict, match="since the preview"):
        opened.publish(draft)
    draft = opened.draft()
    assert opened.publish(draft).id == draft.card.id == ModelCard.load(run).id
