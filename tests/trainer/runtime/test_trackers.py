"""Each tracker's curves are read back with its own client. Nothing leaves this machine."""

import json
import logging
import sys

import pytest

from newkind.trainer.runtime.trackers import Trackers
from tests.processes import metric_lines

pytestmark = pytest.mark.slow

LINES = [{"epoch": n, "loss": 1 / n, "confidence_new": None} for n in (1, 2, 4)]


@pytest.fixture
def run(tmp_path):
    config = {"model": {"image_size": 32}, "train": {}, "objective": {}, "data": {"shards": "?key"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def stop_and_resume(name, run):
    """The first job is killed after two epochs, with a checkpoint after one."""
    first, second = Trackers(), Trackers()
    first.start([name], run, LINES[:2])
    first.finish()
    second.start([name], run, LINES[:1])
    for line in LINES[1:]:
        second.add(line)
    second.finish()


def tensorboard_curve(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run / "tensorboard")).Reload()
    return [(event.step, event.value) for event in events.Scalars("loss")]


def test_a_run_logs_to_tensorboard_unasked(finished_run):
    expected = [(line["epoch"], pytest.approx(line["loss"])) for line in metric_lines(finished_run)]
    assert tensorboard_curve(finished_run) == expected


def test_tensorboard_has_each_epoch_once_after_a_resume(run):
    stop_and_resume("tensorboard", run)
    assert tensorboard_curve(run) == [(1, 1), (2, 0.5), (4, 0.25)]


def test_tensorboard_deletes_no_file_that_it_did_not_write(run):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(run / "tensorboard") as earlier_release:
        earlier_release.add_scalar("loss", 9, 1)
    (run / "tensorboard/notes.txt").write_text("mine")
    before = {file: file.read_bytes() for file in run.glob("tensorboard/*")}
    stop_and_resume("tensorboard", run)
    assert {file: file.read_bytes() for file in before} == before
    assert tensorboard_curve(run) == [(1, 1), (2, 0.5), (4, 0.25)]


def test_mlflow_has_one_run_with_each_epoch_once(run, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (run / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    stop_and_resume("mlflow", run)

    from mlflow import MlflowClient

    client = MlflowClient()
    [found] = client.search_runs([client.get_experiment_by_name("newkind").experiment_id])
    assert (found.info.status, found.data.params) == ("FINISHED", {"model.image_size": "32"})
    curve = client.get_metric_history(found.info.run_id, "loss")
    assert [(point.step, point.value) for point in curve] == [(1, 1), (2, 0.5), (4, 0.25)]


def test_weights_and_biases_gets_the_curve(run, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(run / "home"))
    trackers = Trackers()
    trackers.start(["wandb"], run, LINES)
    trackers.finish()

    import wandb

    wandb.teardown()
    [file] = run.glob("wandb/offline-run-*/*.wandb")
    assert file.stem == "run-" + (run / ".wandb-run").read_text()
    content = file.read_bytes()
    assert b"model.image_size" in content and b"0.25" in content and b"?key" not in content


def test_a_tracker_that_fails_does_not_stop_the_others(run, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("newkind"), "propagate", True)
    monkeypatch.setitem(sys.modules, "wandb", None)
    trackers = Trackers()
    trackers.start(["wandb", "tensorboard"], run, LINES)
    trackers.finish()
    assert "pip install wandb" in caplog.text and len(tensorboard_curve(run)) == 3
