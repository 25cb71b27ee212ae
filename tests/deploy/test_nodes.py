"""The Slurm script and node.sh, as two nodes on loopback. Only Slurm's commands are stand-ins."""

import os
import signal
import subprocess
import sys

import pytest
import yaml

from tests import tiny
from tests.serving.servers import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed runs on Linux only")

SCONTROL = """#!/bin/bash
if [ "$1" = show ]; then printf '127.0.0.1\n127.0.0.2\n'; else echo "$@" >"$NOTES/scontrol"; fi
"""
# It notes which checkpoints exist as node 0 ends: a scheduler kills what is left then.
SRUN = """#!/bin/bash
shift 2
for node in 0 1; do
    SLURM_NODEID=$node NEWKIND_CACHE=$NOTES/cache-$node "$@" &
    echo $! >"$NOTES/pid-$node"
done
wait "$(<"$NOTES/pid-0")"; echo $? >"$NOTES/status-0"
ls "$NOTES/run/checkpoints" >"$NOTES/checkpoints"
wait "$(<"$NOTES/pid-1")"
"""
# With --kill-on-bad-exit, the node that was killed for it has the highest status.
KILLING_SRUN = """#!/bin/bash
[ "$2" = --kill-on-bad-exit=1 ] && shift 2
SLURM_NODEID=0 "$@" || { echo $? >"$NOTES/status-0"; exit 137; }
"""
SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NODELIST": "node-[1-2]",
    "SLURM_JOB_NUM_NODES": "2",
    "SLURM_GPUS_ON_NODE": "1",
}


def commands(folder, **scripts):
    """Put the scripts first on the path, and return the environment."""
    (folder / "bin").mkdir()
    for name, script in scripts.items():
        (folder / "bin" / name).write_text(script)
        (folder / "bin" / name).chmod(0o755)
    path = os.pathsep.join([str(folder / "bin"), str(tiny.BIN), os.environ["PATH"]])
    return {"PATH": path, "NOTES": str(folder)}


@pytest.mark.launcher
def test_sigterm_to_one_node_saves_stops_both_and_requeues(shards, backbone, tmp_path, monkeypatch):
    more = {"train__epochs": 100_000, "train__checkpoint_seconds": 3600}
    settings = tiny.settings(shards, backbone, tmp_path / "run", **more)
    config = tiny.write_config(tmp_path / "a config.json", settings)
    monkeypatch.chdir(tiny.ROOT)
    job = tiny.start(
        ["bash", "deploy/train.sbatch", f"--config={config}"],
        MASTER_PORT=str(tiny.free_port()),
        **commands(tmp_path, scontrol=SCONTROL, srun=SRUN),
        **SLURM,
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


@pytest.mark.parametrize(
    ("launcher", "restarts", "node", "job", "requeued"),
    [
        (0, 0, None, 0, False),
        (2, 0, 2, 2, False),
        (1, 0, 1, 137, True),
        (1, 20, 1, 137, False),
        (256 - signal.SIGABRT, 0, 1, 137, True),  # NCCL's watchdog
        (256 - signal.SIGTERM, 0, 143, 137, True),
    ],
)
def test_what_follows_each_status(launcher, restarts, node, job, requeued, tmp_path):
    (tmp_path / "deploy").symlink_to(tiny.ROOT / "deploy")
    deepspeed = f'#!/bin/bash\necho "GPUs $NEWKIND_VISIBLE_DEVICES"; exit {launcher}'
    environment = commands(tmp_path, scontrol=SCONTROL, srun=KILLING_SRUN, deepspeed=deepspeed)
    environment |= SLURM | {"SLURM_RESTART_COUNT": str(restarts), "CUDA_VISIBLE_DEVICES": "4,5"}
    environment["NEWKIND_CACHE"] = str(tmp_path / "cache")
    ended = subprocess.run(
        ["bash", "deploy/train.sbatch"], cwd=tmp_path, env=environment, capture_output=True
    )
    assert ended.returncode == job and (tmp_path / "scontrol").exists() == requeued
    assert node is None or (tmp_path / "status-0").read_text() == f"{node}\n"
    assert (b"Lost contact" in ended.stderr) == (launcher == 250)
    assert b"GPUs 4,5" in ended.stdout and not list(tmp_path.glob(".newkind*"))


@pytest.mark.launcher
def test_a_launch_over_ssh_takes_our_settings_along_and_no_secret(tmp_path):
    (tmp_path / "hostfile").write_text("127.0.0.1 slots=1\n127.0.0.2 slots=1\n")
    stand_ins = {"ssh": "#!/bin/bash\necho 127.0.0.1", "pdsh": '#!/bin/bash\necho "pdsh $*"'}
    job = tiny.start(
        [tiny.ROOT / "deploy/ssh.sh", tmp_path / "hostfile", "--config", "a.json"],
        NEWKIND_CACHE="/fast disk/cache",
        HF_HOME="/models",
        HF_TOKEN="hush",
        **commands(tmp_path, **stand_ins),
    )
    printed = tiny.finish(job)
    sent = printed[printed.rindex("pdsh -S") :]
    assert 'export NEWKIND_CACHE="/fast disk/cache";' in sent and "HF_HOME=/models;" in sent
    assert "hush" not in printed


@pytest.mark.parametrize("before", ["nothing", "an open folder", "a link"])
def test_slurms_default_cache_is_private(before, tmp_path):
    (tmp_path / "deploy").symlink_to(tiny.ROOT / "deploy")
    script = (tiny.ROOT / "deploy/train.sbatch").read_text().replace("/var/tmp", str(tmp_path))
    (tmp_path / "train.sbatch").write_text(script)
    cache = tmp_path / f"newkind-{os.getuid()}"
    if before == "an open folder":
        cache.mkdir(mode=0o755)
    if before == "a link":
        cache.symlink_to(tmp_path)
    deepspeed = '#!/bin/bash\necho "cache $NEWKIND_CACHE"'
    environment = commands(tmp_path, scontrol=SCONTROL, srun=KILLING_SRUN, deepspeed=deepspeed)
    ended = subprocess.run(
        ["bash", "train.sbatch"], cwd=tmp_path, env=environment | SLURM, capture_output=True
    )
    if before == "a link":
        assert ended.returncode == 2 and b"not your own folder" in ended.stderr
    else:
        assert ended.returncode == 0 and f"cache {cache}" in ended.stdout.decode()
        assert cache.stat().st_mode & 0o777 == 0o700


def test_only_the_kubernetes_jobs_own_pods_reach_its_ranks():
    text = (tiny.ROOT / "deploy/kubernetes/train/train.yaml").read_text()
    found = {item["kind"]: item["spec"] for item in yaml.safe_load_all(text)}
    pod, policy = found["Job"]["template"], found["NetworkPolicy"]
    own_pods = {"matchLabels": pod["metadata"]["labels"]}
    assert policy["podSelector"] == own_pods and "Ingress" in policy["policyTypes"]
    ranks, metrics = policy["ingress"]
    assert ranks == {"from": [{"podSelector": own_pods}]}
    [exposed] = pod["spec"]["containers"][0]["ports"]
    assert metrics["ports"] == [{"protocol": "TCP", "port": exposed["containerPort"]}]
