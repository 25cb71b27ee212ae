"""The Slurm script and node.sh, as two nodes on loopback. Only Slurm's commands are stand-ins."""

import os
import signal
import sys

import pytest

from tests import tiny
from tests.serving.servers import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed runs on Linux only")

SCONTROL = """#!/bin/bash
if [ "$1" = show ]; then printf '127.0.0.1\n127.0.0.2\n'; else echo "$@" >"$NOTES/scontrol"; fi
"""
# It notes which checkpoints exist as node 0 ends: a scheduler kills what is left then.
SRUN = """#!/bin/bash
shift
for node in 0 1; do
    SLURM_NODEID=$node NEWKIND_CACHE=$NOTES/cache-$node "$@" &
    echo $! >"$NOTES/pid-$node"
done
wait "$(<"$NOTES/pid-0")"; echo $? >"$NOTES/status-0"
ls "$NOTES/run/checkpoints" >"$NOTES/checkpoints"
wait "$(<"$NOTES/pid-1")"
"""


def test_sigterm_to_one_node_saves_stops_both_and_requeues(shards, backbone, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, script in (("scontrol", SCONTROL), ("srun", SRUN)):
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)
    more = {"train__epochs": 100_000, "train__checkpoint_seconds": 3600}
    settings = tiny.settings(shards, backbone, tmp_path / "run", **more)
    config = tiny.write_config(tmp_path / "a config.json", settings)
    monkeypatch.chdir(tiny.ROOT)
    job = tiny.start(
        ["bash", "deploy/train.sbatch", f"--config={config}"],
        PATH=os.pathsep.join([str(tmp_path / "bin"), str(tiny.BIN), os.environ["PATH"]]),
        NOTES=str(tmp_path),
        MASTER_PORT=str(tiny.free_port()),
        SLURM_JOB_ID="7",
        SLURM_JOB_NODELIST="node-[1-2]",
        SLURM_JOB_NUM_NODES="2",
        SLURM_GPUS_ON_NODE="1",
    )

    folder = tmp_path / "run" / "checkpoints"

    def has_trained():
        assert job.poll() is None, job.stdout.read()
        history = tmp_path / "run" / "metrics.jsonl"
        return history.exists() and history.read_text()

    try:
        eventually(has_trained, seconds=400)
        before = {file.name for file in folder.glob("*")}
    finally:
        if job.poll() is None:
            os.kill(int((tmp_path / "pid-0").read_text()), signal.SIGTERM)
    tiny.finish(job, status=143)
    assert (tmp_path / "status-0").read_text() == "143\n"
    after = {file.name for file in folder.iterdir() if not file.name.startswith(".")}
    assert after - before, "no checkpoint was written"
    assert after <= set((tmp_path / "checkpoints").read_text().split()), "node 0 left too early"
    assert (tmp_path / "scontrol").read_text() == "requeue 7\n"
