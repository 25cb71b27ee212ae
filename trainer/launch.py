"""Training on this machine: a rank for each GPU under DeepSpeed's launcher, or in-process."""

import contextlib
import importlib.util
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import torch

from .config import Config
from .stopping import stop_requests
from .training import train


def machine_ranks() -> int:
    """One, where a launcher has started this process already or DeepSpeed is not there."""
    if "LOCAL_RANK" in os.environ or sys.platform != "linux":
        return 1
    gpus = torch.cuda.device_count()
    return gpus if gpus > 1 and importlib.util.find_spec("deepspeed") else 1


def launch(config: Config) -> None:
    if machine_ranks() == 1:
        train(config)
    elif status := run_launcher(config):
        raise SystemExit(status)  # the ranks have said why


def run_launcher(config: Config, *flags: str) -> int:
    """Run the launcher on this machine, pass on a request to stop, and return its status."""
    with tempfile.TemporaryDirectory() as folder, stop_requests() as stop_requested:
        file = Path(folder, "config.json")
        file.write_text(config.model_dump_json(), encoding="utf-8")
        launcher = subprocess.Popen(
            [
                *(sys.executable, "-m", "deepspeed.launcher.runner", *flags),
                f"--master_port={free_port()}",  # so that two runs can share a machine
                *("--module", "newkind.trainer.run", "--config", str(file)),
            ]
        )
        while launcher.poll() is None:
            if stop_requested.wait(0.2):
                _stop_ranks(launcher.pid)
                break
        return launcher.wait()


def _stop_ranks(launcher: int) -> None:
    """The ranks are the launcher's grandchildren. It ends by itself when they have."""
    with contextlib.suppress(psutil.NoSuchProcess):
        nodes = psutil.Process(launcher).children()
        ranks = [rank for node in nodes for rank in node.children()]
        for process in ranks or [*nodes, psutil.Process(launcher)]:
            process.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
