"""What release 0.1.0 stored opens, whole, in every later one."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import newkind
from newkind.cli.main import app
from newkind.core.card import ModelCard
from newkind.datasets.dataset import Dataset
from newkind.runs.evaluate import evaluate
from newkind.runs.results import Results
from newkind.trainer.finish import outputs
from tests.processes import metric_lines
from tests.serving.servers import by_command
from tests.tiny import flags, settings, write_pictures

pytestmark = pytest.mark.usefixtures("release")


def command(*words):
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def answers(run):
    with Path(run, "assignments.csv").open(encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        return {r["path"]: (int(r["cluster"]), r["label"], float(r["confidence"])) for r in rows}


def assert_same_answers(found, expected, confidence_within=1e-3):
    assert {k: v[:2] for k, v in found.items()} == {k: v[:2] for k, v in expected.items()}
    assert [found[k][2] for k in expected] == pytest.approx(
        [v[2] for v in expected.values()], abs=confidence_within
    )


def test_shards_hold_every_image_and_label():
    dataset = Dataset("shards")
    dataset.check()
    assert len(dataset) == 52 and dataset.classes == ("green", "red")
    for row, label in enumerate(dataset.labels.tolist()):
        path = dataset.path(row)
        assert label < 0 or path.startswith(dataset.classes[label])
        file = Path("pictures", "unlabelled" if label < 0 else "labelled", path)
        assert dataset.read(row) == file.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("config", ["its own", "the first command's"])
def test_a_stopped_run_goes_on_from_its_step_and_finishes(config, monkeypatch):
    monkeypatch.setattr(outputs, "publish", lambda *_: None)
    first_epoch = metric_lines(Path("stopped"))[0]
    if config == "its own":
        command("train", "--config", "stopped/config.json")
    else:
        Path("empty.json").write_text("{}")
        values = settings("shards", "backbone", "stopped")
        command("train", "--config", "empty.json", *flags(values))
    epochs = metric_lines(Path("stopped"))
    assert epochs[0] == first_epoch and len(epochs) == 4
    assert len(Results(Path("stopped")).summary.clusters) == 4


@pytest.mark.slow
def test_a_finished_run_exports_again_with_its_names():
    before = answers("named")
    Path("named/model/model.onnx").unlink()
    command("export", "named")
    assert "first" in {label for _, label, _ in before.values()}
    # An export gives today's confidence, which allows for classes that the model lacks.
    assert_same_answers(answers("named"), before, confidence_within=0.05)


@pytest.mark.slow
def test_a_finished_run_takes_every_command():
    assert evaluate(Path("named"), Path("pictures/truth.csv")).pinned.all == 1
    command("report", "named")
    command("embeddings", "named", "--out", "embeddings.npz")
    assert len(np.load("embeddings.npz")["paths"]) >= 32
    command("sort", "named", "--out", "sorted", "--unlabelled", "pictures/unlabelled")
    assert len(list(Path("sorted/first").iterdir())) == 8
    command("name", "named", "--reset")
    assert "first" not in {label for _, label, _ in answers("named").values()}


@pytest.mark.slow
def test_its_model_answers_as_it_did_and_under_the_same_names(release):
    interface = json.loads(Path(__file__).with_name("interface.json").read_bytes())
    expected, found = answers("named"), {}
    Path("shadow").mkdir()
    loop = ("--capture", "capture", "--shadow", "shadow")
    with by_command(release / "named", release / "log", "--workers", "1", *loop) as served:
        client = served.client
        for path in expected:
            reply = client.predict(Path("pictures/unlabelled", path).read_bytes()).json()
            [one] = reply["predictions"]
            found[path] = (one["cluster"], one["label"], one["confidence"])
        metrics = client.get("/metrics").text
        for method, route in map(str.split, interface["routes"]):
            assert client.request(method, route).status_code not in (404, 405), route
    assert_same_answers(found, expected)
    assert set(interface["reply"]) <= set(reply) and set(interface["prediction"]) <= set(one)
    assert [name for name in interface["service_metrics"] if name not in metrics] == []


@pytest.mark.slow
def test_two_more_rounds_keep_its_ids_and_names():
    values = settings("", "backbone", "")
    del values["data.shards"], values["output"], values["model.classes"]
    earlier, new = answers("named"), ["blue", "yellow"]
    colour_of = dict(csv.reader(Path("pictures/truth.csv").read_text().splitlines()))
    known = {colour_of[path]: answer[:2] for path, answer in earlier.items()}

    for previous, run, colour in [("named", "second", "white"), ("second", "third", "black")]:
        new.append(colour)
        more = write_pictures(Path(f"{run}-pictures"), new=new, seed=len(new))
        newkind.discover(
            more / "labelled",
            more / "unlabelled",
            run,
            classes=2 + len(new),
            previous=previous,
            settings=values,
        )
        colour_of = dict(csv.reader((more / "truth.csv").read_text().splitlines()))
        found = {(colour_of[path], answer[:2]) for path, answer in answers(run).items()}
        assert len(found) == len(set(dict(found).values())) == 2 + len(new)
        assert set(known.items()) < found
        known = dict(found)
    assert sorted(cluster.id for cluster in ModelCard.load(Path("third")).clusters) == [*range(6)]
