"""No command destroys a file that it did not write. A new command must be listed here."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

from newkind.cli.main import app
from newkind.core.errors import UserError
from tests.runs.conftest import _sorted_colours, pile, run  # noqa: F401
from tests.runs.synthetic import newkind

IN_A_RUN = [
    *("run.json", "config.json", "metrics.jsonl", "report.html", "review.sqlite"),
    *("assignments.csv", "candidates.csv", "skipped.csv", "results/summary.json"),
    *("tensorboard/events.out.tfevents.1", "checkpoints/step-000100/weights.pt"),
    *("model/model.onnx", "model/model.json"),
]
IN_SHARDS = ["manifest.json", "skipped.csv"]
IN_LIVE = ["model.json", "model.onnx", "history/history.json"]


def inside(folder, names):
    return [f"{folder}/{name}" for name in names]


# A command line, and the files that each make it stop with nothing changed. Those that
# train get a backbone that does not exist, so that one which goes on soon fails.
STOPS = {
    "discover --unlabelled {pile} --out out --set model.backbone=./none": inside(
        "out", [*IN_A_RUN, *inside("shards", [*IN_SHARDS, "unlabelled-000000.tar"])]
    ),
    "demo --out out --set model.backbone=./none": inside(
        "out", [*IN_A_RUN, "digits/truth.csv", "digits/unlabelled/0005.png"]
    ),
    "train --config train.json": inside("out", IN_A_RUN),
    "export out": inside("out", IN_A_RUN),
    "pack --unlabelled {pile} --out out": inside("out", [*IN_SHARDS, "unlabelled-000000.tar"]),
    "index {shards}/unlabelled-000000.tar --out out": inside("out", IN_SHARDS),
    "inspect --unlabelled {pile} --out out": ["out", "out/summary.txt", "out/skipped.csv"],
    "review out --publish": inside("out", IN_A_RUN),
    "review {run} --publish": ["run/report.html"],
    "name out --reset": inside("out", IN_A_RUN),
    "report {run}": ["run/report.html"],
    "words out": inside("out", IN_A_RUN),
    "sort {run} --out out": ["out", "out/cat/mine.png"],
    "dataset {run} --format coco --out out": ["out", "out/annotations.json"],
    "dataset {run} --format parquet --out out.parquet": ["out.parquet", "out.parquet/part-0"],
    "embeddings {run} --out out.npz": ["out.npz"],
    "predict {model} {pile}/blue --out out.csv": ["out.csv", "out.csv/mine.txt"],
    "promote {model} out": inside("out", IN_LIVE),
    "rollback out": inside("out", IN_LIVE),
}

# A command line that works twice over, and the files near its own that it must leave alone.
SPARES = {
    "cache out --clear": inside("out", ["spool/mine.tar", "views/mine/views.json"]),
    "pack --unlabelled {pile} --out out": inside("out", ["index/mine.npz", "unfinished/a.json"]),
    "inspect --unlabelled {pile} --out out": ["out/mine.jpg"],
    "report {run}": ["run/notes.html"],
    "review {run} --publish": ["run/model/mine.onnx", "run/results/mine.npy", "run/.mine.partial"],
    "dataset {run} --format parquet --out out.parquet": ["other.parquet"],
    "embeddings {run} --out out.npz": ["other.npz"],
    "predict {model} {pile}/blue --out out.csv": ["other.csv"],
    "promote {model} out": ["out/notes.txt", "out/.mine.partial"],
}

REFUSAL = re.compile("in the way|not a (finished )?run|would be overwritten|is a folder|damaged")
WRITES_NOTHING = {"evaluate", "compare", "history"}
TESTED_WITH_A_SERVER = {"serve"}  # its capture folder: see tests/serving/loop/test_capture.py


def cases(table):
    costly = ("{model}", "train ", "export ", "demo ", "discover ", "pack ")
    return [
        pytest.param(line, marks=[pytest.mark.slow] if any(w in line for w in costly) else [])
        for line in table
    ]


@pytest.fixture
def command(request, run, pile, tmp_path, monkeypatch):  # noqa: F811
    """Runs a line in `tmp_path`, which holds a finished run."""
    monkeypatch.chdir(tmp_path)
    shards = pile.parent / "shards"
    config = {"output": "out", "data": {"shards": str(shards)}, "model": {"backbone": "./none"}}
    Path("train.json").write_text(json.dumps(config))

    def run_line(line):
        places = {"run": run, "pile": pile, "shards": shards}
        if "{model}" in line:
            places["model"] = request.getfixturevalue("colour_run")
        newkind(*(word.format(**places) for word in shlex.split(line)))

    return run_line


def plant(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text('{"mine": "years of work"}' if name.endswith("json") else "path,mine\n")


def content(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file: file.read_bytes() for file in files if file.name != ".lock"}


def test_every_command_is_listed():
    listed = {line.split()[0] for line in (*STOPS, *SPARES)}
    assert listed | WRITES_NOTHING | TESTED_WITH_A_SERVER == set(get_command(app).commands)


@pytest.mark.parametrize("line", cases(STOPS))
def test_a_foreign_file_in_the_way_stops_the_command_before_any_work(line, command, tmp_path):
    harmed = []
    for name in STOPS[line]:
        plant(name)
        before = content(tmp_path)
        try:
            command(line)
            outcome = "it went on"
        except UserError as error:
            outcome = str(error)
        if not REFUSAL.search(outcome) or content(tmp_path) != before:
            harmed.append((name, outcome))
        Path(name).unlink(missing_ok=True)
        for out in tmp_path.glob("out*"):
            shutil.rmtree(out)
    assert not harmed, "\n".join(map(str, harmed))


@pytest.mark.parametrize("line", cases(SPARES))
def test_a_command_runs_again_and_spares_the_files_beside_its_own(line, command, tmp_path):
    command(line)
    for name in SPARES[line]:
        plant(name)
    planted = {name: Path(name).read_bytes() for name in SPARES[line]}
    command(line)
    assert {name: Path(name).read_bytes() for name in planted} == planted


@pytest.mark.slow
def test_predict_replaces_neither_its_input_nor_a_list_of_skipped_files(command, tmp_path):
    command("predict {model} {pile}/blue {pile}/white --out out.csv")
    plant("other.skipped.csv")
    before = content(tmp_path)
    for line in (
        "out.csv --out out.csv",
        "{pile} --out other.csv",
        "{pile} --out run/assignments.csv",
    ):
        with pytest.raises(UserError):
            command("predict {model} " + line)
    assert content(tmp_path) == before
