"""Whatever stops a run, the same command finishes it, and nothing is destroyed."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from newkind.core.errors import UserError
from newkind.datasets.packing import pack
from newkind.runs.folder import RunFolder
from newkind.trainer.data import cache
from tests import processes
from tests.processes import metric_lines, outcome, signalling, spawn, statuses
from tests.tiny import settings, write_pictures

pytestmark = pytest.mark.slow


@pytest.fixture
def values(shards, backbone, tmp_path):
    return settings(shards, backbone, tmp_path / "run", train__checkpoint_seconds=0)


@pytest.fixture
def stopped(values, quickly):
    """A run that SIGTERM stopped in its second epoch."""
    with pytest.raises(SystemExit, match="143"), signalling(signal.SIGTERM, "checkpoint.json", 7):
        quickly(values)
    return Path(values["output"])


def learnt(run):
    return {k: v for k, v in outcome(run).items() if not k.startswith(("model", "assignments"))}


def test_kill_9_in_each_stage_changes_no_bit(values, finished_run, tmp_path):
    values |= {"data.cache": str(tmp_path / "cache")}
    points = [
        (".view", 5),
        ("shared.safe", 4),
        ("checkpoint.json", 9),
        ("embeddings.npy", 1),
        ("model.json", 1),
    ]
    for point in points:
        assert statuses(spawn(processes.train, values, (signal.SIGKILL, *point))) == [-9]
    assert statuses(spawn(processes.train, values)) == [0]
    assert outcome(tmp_path / "run") == outcome(finished_run)
    assert not list((tmp_path / "run").rglob("*.partial"))


def test_kill_9_while_streaming_changes_no_bit(values, quickly, tmp_path):
    values |= {"data.cached_views": 0}
    quickly(values | {"output": str(tmp_path / "whole"), "data.workers": 2})
    assert statuses(spawn(processes.train, values, (signal.SIGKILL, "shared.safe", 9))) == [-9]
    quickly(values)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_cipr_resumes_with_the_epochs_own_groups(values, quickly, tmp_path):
    values |= {"objective.recipe": "degcd-cipr"}
    quickly(values | {"output": str(tmp_path / "whole")})
    with pytest.raises(SystemExit), signalling(signal.SIGTERM, "checkpoint.json", 7):
        quickly(values)
    quickly(values)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_sigterm_saves_and_old_checkpoints_are_pruned(stopped, values, quickly, finished_run):
    assert [f.name for f in sorted(stopped.glob("checkpoints/*"))] == [
        "step-000000006",
        "step-000000007",
    ]
    quickly(values)
    assert learnt(stopped) == learnt(finished_run)


@pytest.mark.parametrize(
    "file", ["shared.safetensors", "rank-00000.safetensors", "checkpoint.json"]
)
def test_a_damaged_checkpoint_falls_back(file, stopped, values, quickly, finished_run, capsys):
    os.truncate(stopped / "checkpoints/step-000000007" / file, 40)
    quickly(values)
    printed = capsys.readouterr().out
    assert "step-000000007 is damaged" in printed and "Resuming at step 6 " in printed
    assert learnt(stopped) == learnt(finished_run)


def test_with_every_checkpoint_damaged_nothing_is_overwritten(stopped, values, quickly):
    for file in stopped.glob("checkpoints/*/shared.safetensors"):
        file.write_bytes(b"junk")
    with pytest.raises(UserError, match="Every checkpoint"):
        quickly(values)


def test_a_full_disk_keeps_the_last_good_checkpoint(stopped, values, quickly, finished_run):
    def full(_descriptor):
        if list(stopped.glob("checkpoints/step-000000008/.*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", full)
        quickly(values)
    assert max(stopped.glob("checkpoints/*")).name == "step-000000007"
    quickly(values)
    assert learnt(stopped) == learnt(finished_run)


def test_changes_are_refused_by_name(stopped, values, quickly, tmp_path):
    with pytest.raises(UserError, match=r"train\.epochs was 4 and is now 5"):
        quickly(values | {"train.epochs": 5})
    with pytest.raises(UserError, match=r"data\.cached_views was 3 and is now 0"):
        quickly(values | {"data.cached_views": 0})
    other = write_pictures(tmp_path / "other", unlabelled=13)
    pack(other / "labelled", other / "unlabelled", other / "shards")
    with pytest.raises(UserError, match=r"data set has changed \(it had 68 images and has 72\)"):
        quickly(values | {"data.shards": str(other / "shards")})


def test_moved_shards_and_a_moved_run_go_on(stopped, values, quickly, finished_run, tmp_path):
    shards = shutil.copytree(values["data.shards"], tmp_path / "moved shards")
    run = stopped.rename(tmp_path / "moved run")
    quickly(values | {"data.shards": str(shards), "output": str(run)})
    assert learnt(run) == learnt(finished_run)


def test_a_second_job_is_refused(values, quickly):
    with RunFolder(Path(values["output"])).claimed(), pytest.raises(UserError, match="Another job"):
        quickly(values)


def test_someone_elses_config_is_not_overwritten(values, quickly, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UserError, match="is in the way"):
        quickly(values | {"output": str(tmp_path)})
    assert (tmp_path / "config.json").read_text() == "{}"


def test_what_auto_chose_stays_chosen(values, quickly, tmp_path):
    values |= {
        "data.cached_views": "auto",
        "model.classes": "auto",
        "data.cache": str(tmp_path / "c"),
    }
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(cache, "free_bytes", lambda _: 0)
        with signalling(signal.SIGTERM, "checkpoint.json", 3):
            quickly(values)
    chosen = json.loads((tmp_path / "run/config.json").read_text())
    assert chosen["data"]["cached_views"] == 0 and isinstance(chosen["model"]["classes"], int)
    quickly(values)  # the disk has room now
    assert json.loads((tmp_path / "run/config.json").read_text()) == chosen
    assert not (tmp_path / "c").exists()


def test_a_loss_that_is_not_finite_stops_before_the_update(values, quickly, tmp_path):
    with pytest.raises(UserError, match="loss is not finite at step 0"):
        quickly(values | {"objective.weights.margin": 1e300})
    assert [folder.name for folder in tmp_path.glob("run/checkpoints/*")] == ["step-000000000"]
    assert metric_lines(tmp_path / "run") == []


@pytest.mark.parametrize("file", ["run.json", "checkpoints/step-000000007/checkpoint.json"])
def test_a_newer_format_is_refused(file, stopped, values, quickly):
    content = json.loads((stopped / file).read_text())
    (stopped / file).write_text(json.dumps(content | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        quickly(values)
