import resource
import subprocess

import numpy as np
import pandas as pd
import pytest

from newkind import read_results
from newkind.core.errors import UserError
from newkind.runs.results import Results
from tests.runs.synthetic import newkind, read_csv
from tests.tiny import BIN


def stored_embeddings(run):
    blocks = Results(run).blocks()
    return {path: e for b in blocks for path, e in zip(b.paths, b.embeddings, strict=True)}


def test_embeddings_follow_the_assignments_row_for_row(run, tmp_path):
    newkind("embeddings", run, "--out", tmp_path / "e.npz")
    saved, rows = np.load(tmp_path / "e.npz"), read_csv(run / "assignments.csv")
    for column in ("path", "label", "cluster"):
        assert saved[f"{column}s"].astype(str).tolist() == [row[column] for row in rows]
    kept = stored_embeddings(run)
    for part in ("", "labelled_"):
        assert np.array_equal(saved[f"{part}embeddings"], [kept[p] for p in saved[f"{part}paths"]])
    assert saved["labelled_labels"].tolist().count("cat") == 3
    with pytest.raises(UserError, match=r"\.npz"):
        newkind("embeddings", run, "--out", tmp_path / "e.csv")


@pytest.mark.parametrize("name", ["run", "scenes"])
def test_pandas_takes_the_results_as_it_takes_assignments_csv(request, name):
    run = request.getfixturevalue(name)
    table, written = pd.DataFrame(read_results(str(run))), pd.read_csv(run / "assignments.csv")
    pd.testing.assert_frame_equal(table, written, atol=1e-4)


def test_parquet_holds_every_row_with_its_embedding(run, tmp_path):
    out = tmp_path / "all.parquet"
    newkind("dataset", run, "--format", "parquet", "--out", out, "--with-labelled")
    saved = pd.read_parquet(out).sort_values(["labelled", "path"], ignore_index=True)
    table = pd.DataFrame(read_results(run, labelled=True, embeddings=True))
    assert saved["labelled"].tolist() == [False] * 52 + [True] * 8
    columns = list(table.columns.drop(["embedding", "written"]))
    pd.testing.assert_frame_equal(saved[columns], table[columns], check_dtype=False)
    kept = stored_embeddings(run)
    for found in (saved, table):
        assert np.array_equal(np.stack(found["embedding"]), [kept[p] for p in found["path"]])


def test_boxes_are_columns(scenes, tmp_path):
    newkind("dataset", scenes, "--format", "parquet", "--out", tmp_path / "a.parquet")
    newkind("embeddings", scenes, "--out", tmp_path / "a.npz")
    shelf = pd.read_parquet(tmp_path / "a.parquet").query("path == 'shelf.png'").sort_values("x")
    saved, boxes = np.load(tmp_path / "a.npz"), [[2, 10, 20, 15], [30, 5, 20, 25]]
    assert shelf[["x", "y", "width", "height"]].to_numpy().tolist() == boxes
    assert saved["boxes"][saved["paths"] == "shelf.png"].tolist() == boxes


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "embeddings --out a.npz",
        "dataset --format parquet --out a.parquet",
        "dataset --format coco --out a",
    ],
)
def test_a_write_that_fails_gives_one_line_and_leaves_nothing(run, tmp_path, command):
    (folder := tmp_path / "small").mkdir()
    ended = subprocess.run(
        [BIN / "newkind", *command.split(), run],
        cwd=folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
    )
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1), ended.stderr
    assert not list(folder.iterdir())
