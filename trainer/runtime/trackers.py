"""Each epoch's metrics, sent on to TensorBoard, MLflow or Weights & Biases."""

import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from newkind.core.atomic import write_text
from newkind.runs.files import CONFIG

PROJECT = "newkind"
_EVENTS_SUFFIX = ".newkind"  # marks the TensorBoard files that we wrote
_SHARED_SECTIONS = ("model", "train", "objective")  # `data` says where the images are

log = logging.getLogger(__name__)


class Tracker(Protocol):
    logged: int  # epochs that it has already, from before a resume

    def add(self, epoch: int, values: dict[str, float]) -> None: ...

    def finish(self) -> None: ...


class TensorBoard:
    logged = 0

    def __init__(self, run: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # The curves start again, since a killed run may have logged past its checkpoint.
        folder = run / "tensorboard"
        for file in folder.glob(f"events.out.tfevents.*{_EVENTS_SUFFIX}"):
            file.unlink()
        # `purge_step` hides the curves in an earlier release's files, which have no mark.
        self._writer = SummaryWriter(folder, filename_suffix=_EVENTS_SUFFIX, purge_step=0)

    def add(self, epoch: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, epoch)
        self._writer.flush()

    def finish(self) -> None:
        self._writer.close()


class MLflow:
    """Follows MLflow's own variables, such as MLFLOW_TRACKING_URI."""

    def __init__(self, run: Path) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        client = MlflowClient()
        self._client = client

        def create() -> str:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
            run_id = client.create_run(experiment, run_name=run.name).info.run_id
            for key, value in _settings(run).items():
                client.log_param(run_id, key, value)
            return run_id

        self._id = _kept_id(run / ".mlflow-run", create)
        self.logged = max((m.step for m in client.get_metric_history(self._id, "loss")), default=0)

    def add(self, epoch: int, values: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self._client.log_batch(self._id, [Metric(*pair, now, epoch) for pair in values.items()])

    def finish(self) -> None:
        self._client.set_terminated(self._id)


class WeightsAndBiases:
    """Follows its own variables, such as WANDB_PROJECT and WANDB_MODE."""

    def __init__(self, run: Path) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=os.environ.get("WANDB_NAME", run.name),
            id=_kept_id(run / ".wandb-run", lambda: uuid.uuid4().hex[:12]),
            resume="allow",
            dir=run,
            config=_settings(run),
            reinit="create_new",  # the calling program may have a run of its own
        )
        self.logged = self._run.step - 1

    def add(self, epoch: int, values: dict[str, float]) -> None:
        self._run.log(values, step=epoch, commit=True)

    def finish(self) -> None:
        self._run.finish()


_KINDS: dict[str, Callable[[Path], Tracker]] = {
    "tensorboard": TensorBoard,
    "mlflow": MLflow,
    "wandb": WeightsAndBiases,
}


class Trackers:
    """One that fails is dropped with a warning: metrics.jsonl has it all, and training goes on."""

    def __init__(self) -> None:
        self._open: dict[str, Tracker] = {}

    def start(self, names: Sequence[str], run: Path, history: list[dict[str, Any]]) -> None:
        for name in dict.fromkeys(names):
            with self._guarding(name):
                self._open[name] = _KINDS[name](run)
        for line in history:
            self.add(line)

    def add(self, line: dict[str, Any]) -> None:
        """Take a line of metrics.jsonl."""
        values = {key: value for key, value in line.items() if value is not None and key != "epoch"}
        for name, tracker in list(self._open.items()):
            if line["epoch"] > tracker.logged:
                with self._guarding(name):
                    tracker.add(line["epoch"], values)

    def finish(self) -> None:
        for name in list(self._open):
            with self._guarding(name):
                self._open.pop(name).finish()

    @contextmanager
    def _guarding(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each has its own, and those of its HTTP client
            self._open.pop(name, None)
            missing = isinstance(error, ModuleNotFoundError)
            fix = f" Run: pip install {name}" if missing else ""
            reason = " ".join(str(error).split())[:300].rstrip(".")
            log.warning("Training goes on without %s: %s.%s", name, reason, fix)


def _kept_id(file: Path, create: Callable[[], str]) -> str:
    """So that a resumed run goes on with the same curves."""
    if not file.exists():
        write_text(file, create())
    return file.read_text(encoding="utf-8")


def _settings(run: Path) -> dict[str, Any]:
    """From the saved config, which holds no token, and not from the one in memory."""
    config = json.loads((run / CONFIG).read_bytes())
    return {f"{part}.{k}": value for part in _SHARED_SECTIONS for k, value in config[part].items()}
