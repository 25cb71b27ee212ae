"""Real ranks in real processes, forked from a server that has done the slow imports once."""

import hashlib
import json
import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.tiny import free_port

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["newkind.trainer.pipeline", "deepspeed", "torch.onnx", "onnxscript"]
)


def spawn(work, *arguments, ranks=1, log=None, launched=False):
    """Start `work(*arguments)` on each rank. One rank is alone unless it is `launched`."""
    shared, launched = dict(os.environ), launched or ranks > 1
    if launched:
        shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        shared |= {"WORLD_SIZE": str(ranks), "LOCAL_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
    processes = []
    for rank in range(ranks):
        own = {"RANK": str(rank), "LOCAL_RANK": str(rank)} if launched else {}
        environment = shared | own | {"CUDA_VISIBLE_DEVICES": ""}
        processes.append(_context.Process(target=_main, args=(environment, log, work, arguments)))
        processes[-1].start()
    return processes


def statuses(processes, seconds=300):
    try:
        for process in processes:
            process.join(seconds)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def train(values, signal_at=None, export=True):
    """Train as run.py does. `signal_at` is (signal, part of a path, n): see `signalling`."""
    from newkind.core.failure import explained
    from newkind.core.progress import log_to_stdout
    from newkind.trainer import pipeline
    from newkind.trainer.config.loading import build_config
    from newkind.trainer.finish import outputs

    log_to_stdout()
    if not export:  # most of a tiny run's time
        outputs.publish = lambda *_: None
    with explained(), signalling(*signal_at or (signal.SIGKILL, "", 0)):
        pipeline.train(build_config({}, values))


@contextmanager
def signalling(number, part, count):
    """Signal this process just before the count-th file with `part` in its path would appear."""
    replace, seen = Path.replace, []

    def counted(aside, target):
        if part in str(target):
            seen.append(target)
            if len(seen) == count:
                os.kill(os.getpid(), number)
        return replace(aside, target)

    Path.replace = counted
    try:
        yield
    finally:
        Path.replace = replace


def outcome(run):
    """The bytes of all that a run has learnt and written, apart from times."""
    last = max((run / "checkpoints").glob("step-*"))
    files = [*last.glob("*.safetensors"), *run.glob("results/*.npy"), *run.glob("model/[!.]*")]
    files += run.glob("assignments.csv")
    timing = ("seconds", "images_per_second", "data_wait_seconds")
    metrics = [{k: v for k, v in line.items() if k not in timing} for line in metric_lines(run)]
    digests = {str(f.relative_to(run)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}
    return digests | {"metrics": metrics}


def metric_lines(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def _main(environment, log, work, arguments):
    os.environ.clear()
    os.environ.update(environment)
    if log:
        sys.stdout = sys.stderr = Path(log).open("a", buffering=1)  # noqa: SIM115
    work(*arguments)


def train_apart(values):
    """Train with `{rank}` in the output folder filled in, as on nodes that share no disk."""
    from newkind.runs import folder as run_folder

    run_folder.SHARING_WAIT_SECONDS = 0
    train(values | {"output": values["output"].format(rank=os.environ["RANK"])})
