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
from newkind.runs import files
from newkind.runs.files import CHECKPOINTS, CONFIG, RECORD, RESULTS
from newkind.runs.results import ClassCount, Results

FORMAT_VERSION = 3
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
        self._lock = FileLock(self.path / files.JOB_LOCK)

    @property
    def is_run(self) -> bool:
        return (self.path / RECORD).exists()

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
        outputs = (files.CARD, files.ASSIGNMENTS, files.REPORT)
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
        write_text(self.path / files.JOB_TOKEN, token := uuid.uuid4().hex)
        return token

    def require_token(self, token: str, rank: int) -> None:
        """Check that this rank sees the folder that the first rank writes to."""
        deadline = time.monotonic() + SHARING_WAIT_SECONDS
        file = self.path / files.JOB_TOKEN
        while not (file in self.path.glob(".*") and file.read_text() == token):
            if time.monotonic() > deadline:
                raise UserError(
                    f"Rank {rank} does not see what rank 0 writes to {self.path}. Put `output` on "
                    "a file system that all nodes share."
                )
            time.sleep(0.5)

    def record(self) -> Record:
        file = self.path / RECORD
        try:
            return parse_versioned(Record, file.read_bytes(), file)
        except FileNotFoundError:
            raise UserError(
                f"{self.path} is not a run: it has no {RECORD}. "
                "Give the folder that training wrote."
            ) from None
        except ValueError as error:
            raise UserError(f"{file} is damaged. Restore it from a copy.") from error

    def save(self, config: BaseModel, record: Record) -> None:
        write_text(self.path / RECORD, record.model_dump_json(indent=2) + "\n")
        write_text(self.path / CONFIG, config.model_dump_json(indent=2) + "\n")


@contextmanager
def locked(run: Path, lock: str) -> Iterator[None]:
    """Wait for one of a finished run's locks, in order to write. A thread may take it twice."""
    if not run.is_dir():  # locking would make the folder again
        raise UserError(f"{run} has been moved or deleted. Open the run where it is now.")
    try:
        with FileLock(run.resolve() / lock, is_singleton=True):
            yield
    except OSError as error:
        raise UserError(
            f"Cannot write to {run}: {error.strerror or error}. Check that the disk has room and "
            "that you may write there, then try again."
        ) from error
