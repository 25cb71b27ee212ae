"""The run folder's identity: one job at a time, and one config and data set for good."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from ..serving.atomic import PARTIAL_SUFFIX, write_text
from ..serving.errors import UserError
from ..serving.versions import require_known_version
from .config import Config, load_config
from .results import FOLDER as RESULTS
from .results import ClassCount, Results

FORMAT_VERSION = 1
CHECKPOINTS = "checkpoints"
CONFIG = "config.json"
_RECORD = "run.json"
_LOCK = ".lock"
_TOKEN = ".job"
LOCK_WAIT_SECONDS = 3
SHARING_WAIT_SECONDS = 10  # a network file system may show a new file late

# Keys that do not change what is learnt, so a resumed run may have other values for them.
_FREE = (
    "output",
    "data.shards",  # the data set is compared by content
    "data.cache",
    "data.workers",
    "train.from",  # likewise
    "train.checkpoint_seconds",
    "train.keep_checkpoints",
    "train.timeout_seconds",
    "train.metrics_host",
    "train.metrics_port",
    "export.precisions",
    "export.check_images",
    "evaluation.truth",
)


class Inputs(BaseModel, frozen=True):
    """Fingerprints of what a run reads besides its config."""

    data: str
    images: int
    backbone: str
    labels: str  # after holding some out, and with those that an earlier round adds


class Record(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    inputs: Inputs
    class_count: ClassCount | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._lock = FileLock(self.path / _LOCK)

    @property
    def has_begun(self) -> bool:
        """Whether it holds training that a fresh start would destroy."""
        return any(self.path.glob(f"{CHECKPOINTS}/*/*.json")) or (self.path / RESULTS).is_dir()

    @property
    def is_finished(self) -> bool:
        outputs = ("model/model.json", "assignments.csv", "report.html")
        return Results.exist(self.path) and all((self.path / name).is_file() for name in outputs)

    def lock(self) -> None:
        """Claim the folder. The system frees the claim when this process ends, however it ends."""
        if (self.path / CONFIG).exists() and not (self.path / _RECORD).exists():
            raise UserError(
                f"{self.path} holds a {CONFIG} that training did not write, and would overwrite. "
                "Give the run a folder of its own."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=LOCK_WAIT_SECONDS)
        except Timeout:
            raise UserError(
                f"Another job is working in {self.path}. Wait for it, stop it, or use another "
                "output folder."
            ) from None
        for folder in (self.path, self.path / RESULTS):  # what a killed job was writing
            for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)

    def unlock(self) -> None:
        self._lock.release()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.lock()
        try:
            yield
        finally:
            self.unlock()

    def leave_token(self) -> str:
        write_text(self.path / _TOKEN, token := uuid.uuid4().hex)
        return token

    def require_token(self, token: str, rank: int) -> None:
        """Check that this rank sees the folder that the first rank writes to."""
        deadline = time.monotonic() + SHARING_WAIT_SECONDS
        file = self.path / _TOKEN
        while not (file in self.path.glob(".*") and file.read_text() == token):
            if time.monotonic() > deadline:
                raise UserError(
                    f"Rank {rank} does not see what rank 0 writes to {self.path}. Put `output` on "
                    "a file system that all nodes share."
                )
            time.sleep(0.5)

    def config(self) -> Config:
        self.record()  # checks the format version
        return load_config(self.path / CONFIG)

    def record(self) -> Record:
        file = self.path / _RECORD
        try:
            content = json.loads(file.read_bytes())
            require_known_version(content, FORMAT_VERSION, file)
            return Record.model_validate(content)
        except FileNotFoundError:
            raise UserError(
                f"{self.path} is not a run: it has no {_RECORD}. "
                "Give the folder that training wrote."
            ) from None
        except ValueError as error:
            raise UserError(f"{file} is damaged. Restore it from a copy.") from error

    def resume(self, config: Config, inputs: Inputs) -> tuple[Config, Record]:
        """`config` with what `auto` chose before. A run that has begun cannot change."""
        if not (self.path / CONFIG).exists():
            return config, Record(inputs=inputs)
        record, before, now = self.record(), self.config().flat(), config.flat()
        fixed = [key for key in before | now if key not in _FREE]
        chosen = {key: before[key] for key in fixed if now.get(key) == "auto" and key in before}
        changes = [
            f"{key} was {json.dumps(before.get(key))} and is now {json.dumps(now.get(key))}"
            for key in fixed
            if key not in chosen and before.get(key) != now.get(key)
        ] or _changed_inputs(record.inputs, inputs)
        if not changes:
            return config.updated(chosen), record
        if not self.has_begun:
            return config, Record(inputs=inputs)
        raise UserError(
            f"{self.path} holds a different run: {'; '.join(changes)}. "
            "Change that back to go on with it, or use another output folder."
        )

    def save(self, config: Config, record: Record) -> None:
        write_text(self.path / _RECORD, record.model_dump_json(indent=2) + "\n")
        write_text(self.path / CONFIG, config.model_dump_json(indent=2) + "\n")


def _changed_inputs(before: Inputs, now: Inputs) -> list[str]:
    if before.data != now.data:
        return [f"the data set has changed (it had {before.images} images and has {now.images})"]
    if before.backbone != now.backbone:
        return ["the backbone's weights have changed"]
    if before.labels != now.labels:
        return ["train.from, or the names in that run, have changed"]
    return []
