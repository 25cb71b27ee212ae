"""Training on this machine: a rank for each GPU under DeepSpeed's launcher, or in-process."""

import contextlib
import importlib.util
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import torch

from newkind.core.errors import TransientError, UserError
from newkind.core.failure import USER_ERROR_STATUS
from newkind.trainer.config.schema import Config
from newkind.trainer.pipeline import train
from newkind.trainer.runtime.engine import is_launched
from newkind.trainer.runtime.signals import STOPPED_STATUS, Stopped, stop_requests


def machine_ranks() -> int:
    return max(1, torch.cuda.device_count()) if _can_launch() else 1


def _can_launch() -> bool:
    return not is_launched() and importlib.util.find_spec("deepspeed") is not None


def launch(config: Config) -> None:
    if _can_launch() and (machine_ranks() > 1 or config.deepspeed):
        run_launcher(config, machine_ranks())
    else:
        train(config)


def run_launcher(config: Config, ranks: int) -> None:
    """Train under the launcher, pass on a request to stop, and raise what one process would."""
    with tempfile.TemporaryDirectory() as folder, stop_requests() as stop_requested:
        file = Path(folder, "config.json")
        error_file = Path(folder, "error")
        file.write_text(config.model_dump_json(), encoding="utf-8")
        environment = dict(os.environ)
        visible = environment.pop("CUDA_VISIBLE_DEVICES", None)
        if visible is not None:
            environment["NEWKIND_VISIBLE_DEVICES"] = visible
        hostfile = Path(folder, "hostfile")  # or it would look for a cluster's, in /job
        hostfile.write_text(f"localhost slots={ranks}\n")
        launcher = subprocess.Popen(
            [
                *(sys.executable, "-m", "deepspeed.launcher.runner", f"--hostfile={hostfile}"),
                *("--no_ssh", "--node_rank=0", "--master_addr=127.0.0.1"),
                f"--master_port={free_port()}",  # so that two runs can share a machine
                *("--module", "newkind.trainer.run", f"--config={file}"),
                f"--error-file={error_file}",
            ],
            env=environment,
        )
        while launcher.poll() is None:
            if stop_requested.wait(0.2):
                _stop_ranks(launcher.pid)
                break
        status = launcher.wait()
        if status != 0:
            message = error_file.read_text("utf-8") if error_file.exists() else ""
            raise Stopped if stop_requested.is_set() else _failure(status, message)


def _failure(status: int, message: str) -> BaseException:
    """The launcher exits with the first bad status, or 256 - N if signal N ended a rank."""
    if status in (STOPPED_STATUS, 256 - signal.SIGTERM):
        return Stopped()
    if message:
        return UserError(message) if status == USER_ERROR_STATUS else TransientError(message)
    cause = {
        256 - signal.SIGABRT: "A rank aborted. Lost contact with another, if NCCL says so above",
        256 - signal.SIGKILL: "A rank was killed, perhaps because memory ran out",
    }.get(status, f"A rank failed with status {status}; its own error is above")
    return TransientError(f"{cause}. The same command goes on from the last checkpoint.")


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
