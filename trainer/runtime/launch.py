"""Training on this machine: a rank for each GPU under DeepSpeed's launcher, or in-process."""

import contextlib
import importlib.util
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import torch

from newkind.trainer.config.schema import Config
from newkind.trainer.pipeline import train
from newkind.trainer.runtime.engine import is_launched
from newkind.trainer.runtime.signals import stop_requests


def machine_ranks() -> int:
    return max(1, torch.cuda.device_count()) if _can_launch() else 1


def _can_launch() -> bool:
    return not is_launched() and importlib.util.find_spec("deepspeed") is not None


def launch(config: Config) -> None:
    if not (_can_launch() and (machine_ranks() > 1 or config.deepspeed)):
        train(config)
        return
    if status := run_launcher(config):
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
