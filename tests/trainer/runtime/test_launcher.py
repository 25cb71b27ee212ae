"""The real `deepspeed` command, from one machine to two nodes."""

import csv
import ipaddress
import json
import os
import re
import signal

import httpx
import psutil
import pytest

from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.runs.evaluate import evaluate
from newkind.trainer.config.loading import build_config, load_config
from newkind.trainer.launch import run_launcher
from tests.datasets.miniatures import imagenet
from tests.tiny import BIN, ROOT, finish, flags, free_port, launcher, settings, start, write_config

pytestmark = pytest.mark.launcher

pytest.importorskip("deepspeed")

SAY_THE_GPUS = """import atexit, os
if "LOCAL_RANK" in os.environ:
    atexit.register(lambda: print("the rank saw", os.environ["CUDA_VISIBLE_DEVICES"]))
"""


def read_until(process, pattern):
    seen = ""
    for line in process.stdout:
        seen += line
        if found := re.search(pattern, line):
            return found
    pytest.fail(f"{pattern} never came:\n{seen}")


def test_imagenet100_from_its_folder_tree_to_a_served_answer(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = ROOT / "deploy/imagenet100.json"
    refusal = finish(start([BIN / "newkind", "train", "--config", config]), status=2)
    assert "Traceback" not in refusal
    advice = re.search("newkind (pack --benchmark imagenet100 ROOT .*)", refusal)[1]
    finish(
        start([BIN / "newkind", *advice.replace("ROOT", str(imagenet(tmp_path / "root"))).split()])
    )

    small = {"model.backbone": str(backbone), "model.image_size": 32, "train.epochs": 3}
    printed = finish(start([*launcher(config), *flags(small | {"export.precisions": []})]))
    assert "streamed" in printed and "epoch 3/3" in printed and "\x1b[" not in printed
    run = tmp_path / "runs/imagenet100"
    assert evaluate(run, tmp_path / "shards/imagenet100/truth.csv").matched.all > 0.3

    dataset = Dataset(tmp_path / "shards/imagenet100")
    pile = [row for row in range(len(dataset)) if dataset.labels[row] < 0][:30]
    with (run / "assignments.csv").open(encoding="utf-8") as file:
        assigned = {row["path"]: int(row["cluster"]) for row in csv.DictReader(file)}
    server = start([BIN / "newkind", "serve", run, "--port", "0"])
    try:
        url = read_until(server, r"Serving on (\S+)")[1]
        parts = [("images", (dataset.path(row), dataset.read(row))) for row in pile]
        answers = httpx.post(f"{url}/predict", files=parts, timeout=60).json()["predictions"]
    finally:
        server.terminate()
    finish(server)
    assert [answer["cluster"] for answer in answers] == [
        assigned[dataset.path(row)] for row in pile
    ]


def test_two_nodes_stop_on_sigterm_and_go_on(shards, backbone, pictures, tmp_path):
    """Two launchers with a hostfile, each node with a cache of its own."""
    (tmp_path / "hostfile").write_text("127.0.0.1 slots=1\n127.0.0.2 slots=1\n")
    port = free_port()
    values = settings(
        shards, backbone, tmp_path / "run", train__epochs=30, train__metrics_port=port
    )
    config = write_config(tmp_path / "config.json", values)
    shared = ["--hostfile", tmp_path / "hostfile", "--no_ssh", "--master_addr", "127.0.0.1"]
    shared += ["--master_port", free_port()]
    nodes = [
        start(
            launcher(config, *shared, "--node_rank", rank),
            NEWKIND_CACHE=str(tmp_path / f"cache{rank}"),
        )
        for rank in range(2)
    ]
    read_until(nodes[0], "epoch 2/")
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics").text
    nodes[1].send_signal(signal.SIGTERM)  # to the top process alone, which does not pass it on
    assert "Stopped at step" in finish(nodes[0], status=143)
    finish(nodes[1], status=-signal.SIGTERM)
    assert 'newkind_train_loss{term="neighbour"}' in metrics

    index = json.loads(max((tmp_path / "run").glob("checkpoints/*/checkpoint.json")).read_text())
    assert index["ranks"] == 2 and 10 <= index["step"] < 150
    everything = {file.parent.name for file in tmp_path.glob("cache?/views/*/*/*.view0")}
    for rank in range(2):  # each node cached only the shards that hold its images
        assert 0 < len(list(tmp_path.glob(f"cache{rank}/views/*/*/*.view0"))) < len(everything)

    # `newkind train` starts the launcher like this on a machine with two GPUs.
    run_launcher(load_config(config), 2)
    assert evaluate(tmp_path / "run", pictures / "truth.csv").pinned.all == 1


def test_one_machine_listens_on_loopback_only(shards, backbone, tmp_path):
    values = settings(shards, backbone, tmp_path / "run", train__epochs=100_000)
    config = write_config(tmp_path / "config.json", values)
    # As on a cluster whose profile names its network for jobs on several nodes.
    interface = next((name for name in psutil.net_if_addrs() if name != "lo"), "lo")
    job = start(launcher(config, "--num_gpus", 2), GLOO_SOCKET_IFNAME=interface)
    try:
        read_until(job, "epoch 1/")
        top = psutil.Process(job.pid)
        listening = [
            connection.laddr
            for process in (top, *top.children(recursive=True))
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
    finally:
        job.terminate()
    finish(job, status=-signal.SIGTERM)
    assert len(listening) >= 3  # the store, and gloo on each rank
    assert [at for at in listening if not ipaddress.ip_address(at.ip).is_loopback] == []


def test_a_ranks_mistake_is_raised_in_the_caller_and_its_gpus_are_the_callers(
    tmp_path, monkeypatch, capfd
):
    uuids = "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6,MIG-1a2b"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", uuids)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "sitecustomize.py").write_text(SAY_THE_GPUS)
    config = build_config({}, settings(tmp_path / "nothing", "unused", tmp_path / "run"))
    with pytest.raises(UserError, match="There are no shards") as raised:
        run_launcher(config, 1)
    printed = capfd.readouterr()
    assert raised.type is UserError and "There are no shards" not in printed.err
    assert f"the rank saw {uuids}" in printed.out
