"""The run folder's identity: one job at a time, and one config and data set for good."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from newkind.core.atomic import PARTIAL_SUFFIX, write_text
from newkind.core.errors import UserError
from newkind.core.versions import parse_versioned
from newkind.runs.results import FOLDER as RESULTS
from newkind.runs.results import ClassCount, Results

FORMAT_VERSION = 2  # 1 had no groups, anchored prior or readout
CHECKPOINTS = "checkpoints"
CONFIG = "config.json"
_RECORD = "run.json"
_LOCK = ".lock"
_TOKEN = ".job"
LOCK_WAIT_SECONDS = 3
SHARING_WAIT_SECONDS = 10  # a network file system may show a new file late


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
    def is_run(self) -> bool:
        return (self.path / _RECORD).exists()

    @property
    def has_begun(self) -> bool:
        """Whether it holds training that a fresh start would destroy."""
        return any(self.path.glob(f"{CHECKPOINTS}/*/*.json")) or (self.path / RESULTS).is_dir()

    @property
    def began_in_version_1(self) -> bool:
        """Such a run goes on with the method that it began with."""
        return self.has_begun and self.record().format_version == 1

    @property
    def is_finished(self) -> bool:
        outputs = ("model/model.json", "assignments.csv", "report.html")
        return Results.exist(self.path) and all((self.path / name).is_file() for name in outputs)

    def lock(self) -> None:
        """Claim the folder. The system frees the claim when this process ends, however it ends."""
        if (self.path / CONFIG).exists() and not self.is_run:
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

    def record(self) -> Record:
        file = self.path / _RECORD
        try:
            return parse_versioned(Record, file.read_bytes(), file)
        except FileNotFoundError:
            raise UserError(
                f"{self.path} is not a run: it has no {_RECORD}. "
                "Give the folder that training wrote."
            ) from None
        except ValueError as error:
            raise UserError(f"{file} is damaged. Restore it from a copy.") from error

    def save(self, config: BaseModel, record: Record) -> None:
        write_text(self.path / _RECORD, record.model_dump_json(indent=2) + "\n")
        write_text(self.path / CONFIG, config.model_dump_json(indent=2) + "\n")
