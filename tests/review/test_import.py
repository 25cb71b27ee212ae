import csv
import io

import pytest

from newkind.core.errors import UserError
from newkind.review.corrections import apply_import, plan_import
from newkind.runs.run import Run
from tests.runs.projects import decide, rename
from tests.runs.synthetic import read_csv, small_run


@pytest.fixture
def run(tmp_path):
    small_run(tmp_path)
    return Run(tmp_path)


def copy(run):
    run.publish()
    return read_csv(run.folder / "assignments.csv")


def saved(rows, *, older=False):
    file = io.StringIO()
    columns = [column for column in rows[0] if not (older and column == "written")]
    writer = csv.DictWriter(file, columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode()


def planned(run, rows, ambiguous=None, **options):
    plan = plan_import(run, saved(rows, **options), "copy.csv", ambiguous)
    return {run.items.paths[item]: label for item, label in plan.labels.items()}


def first_of(rows, label):
    return next(row for row in rows if row["label"] == label)


@pytest.mark.parametrize("older", [False, True])
def test_a_copy_from_before_a_rename_gives_only_its_edits(run, older):
    rename(run, "new-002", "owl")
    rows = copy(run)
    moved_out, moved_in = first_of(rows, "owl"), first_of(rows, "dog")
    moved_out["label"], moved_in["label"] = "cat", "Owl"
    rename(run, "owl", "bird")
    assert planned(run, rows, older=older) == {moved_out["path"]: "cat", moved_in["path"]: "bird"}


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("name", ["owl\u200b", "=owl", "a/b: c"])
def test_an_unedited_copy_holds_no_decision(run, name, older):
    rename(run, "new-002", name)  # as an earlier release stored it
    assert planned(run, copy(run), older=older) == {}


def test_a_label_that_a_spreadsheet_took_for_a_number_is_no_edit(run):
    rename(run, "new-002", "007")
    rows = [row | {"label": row["label"].replace("007", "7")} for row in copy(run)]
    assert planned(run, rows) == {}


@pytest.mark.parametrize("older", [False, True])
def test_rows_with_cluster_and_label_edited_are_taken_though_confidences_are_rounded(run, older):
    rows = [row | {"confidence": f"{float(row['confidence']):.1f}"} for row in copy(run)]
    edited = [row for row in rows if row["label"] == "new-005"][:11]
    for row in edited:
        row.update(cluster="0", label="cat")
    assert planned(run, rows, older=older) == {row["path"]: "cat" for row in edited}


def test_an_older_file_that_may_be_out_of_date_is_asked_about(run):
    rows = copy(run)
    rename(run, "new-005", None)
    decide(run, [first_of(rows, "cat")["path"]], "cat")
    run.publish()
    assert planned(run, rows) == {}

    row = first_of(rows, "dog")
    row.update(cluster="0", label="cat")
    plan = plan_import(run, saved(rows, older=True), "copy.csv")
    with pytest.raises(UserError, match="--unclear take"):
        apply_import(run, plan)
    assert plan.unclear == 1
    assert planned(run, rows, "skip", older=True) == {}
    assert planned(run, rows, "take", older=True) == {row["path"]: "cat"}


def test_a_plan_says_what_will_change_and_changes_nothing(run):
    rows = copy(run)
    cat, dog = first_of(rows, "cat")["path"], first_of(rows, "dog")["path"]
    decide(run, [cat], "cat")
    plan = plan_import(run, f"path,label\n{cat},lynx\n{dog},Lynx \n".encode(), "mine.csv")
    assert (plan.new, plan.overwritten, plan.new_classes) == (1, 1, ["lynx"])
    assert f"{cat}: cat -> lynx" in plan.describe() and len(run.history()) == 1
    assert apply_import(run, plan).summary == "Import 2 images in lynx"


def test_a_file_that_was_sorted_without_its_last_column_is_refused(run):
    rows = copy(run)
    rows[0]["written"], rows[1]["written"] = rows[1]["written"], rows[0]["written"]
    with pytest.raises(UserError, match="line 2: its `written` cell is about another image"):
        planned(run, rows)
