"""The run folder's identity: one job at a time, and one config and data set for good."""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from newkind.core.atomic import PARTIAL_SUFFIX, write_text
from newkind.core.errors import UserError
from newkind.core.overwrite import Recogniser, json_with, nothing, require_all_replaceable
from newkind.core.versions import parse_versioned
from newkind.runs import files
from newkind.runs.files import CHECKPOINTS, CONFIG, RECORD, RESULTS
from newkind.runs.results import ClassCount, Results

FORMAT_VERSION = 3
LOCK_WAIT_SECONDS = 3
SHARING_WAIT_SECONDS = 10  # a network file system may show a new file late


class CannotWrite(UserError):
    """The disk is full, or the run folder is read-only."""


class Fingerprints(BaseModel, frozen=True):
    """Fingerprints of what a run reads besides its config."""

    data: str
    images: int
    backbone: str
    labels: str  # after holding some out, and with those that an earlier round adds


class RunRecord(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    inputs: Fingerprints
    class_count: ClassCount | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._lock = FileLock(self.path / files.JOB_LOCK)

    @property
    def is_run(self) -> bool:
        """Other tools write a run.json too. A damaged one is ours if a job's token is there."""
        record = self.path / RECORD
        if not record.is_file():
            return False
        try:
            return json_with("format_version", "inputs")(record)
        except ValueError:
            return (self.path / files.JOB_TOKEN).exists()

    @property
    def has_begun(self) -> bool:
        """Whether it holds training that a fresh start would destroy."""
        return any(self.path.glob(f"{CHECKPOINTS}/*/*.json")) or (self.path / RESULTS).is_dir()

    @property
    def is_finished(self) -> bool:
        outputs = (files.CARD, files.ASSIGNMENTS, files.REPORT)
        return Results.exist(self.path) and all((self.path / name).is_file() for name in outputs)

    def require_usable(self) -> None:
        """Stop if a run here would replace or delete something that no run wrote."""
        outputs: dict[str, Recogniser] = {files.JOB_LOCK: nothing, files.JOB_TOKEN: _is_token}
        if not self.is_run:
            outputs |= dict.fromkeys((RECORD, *files.OWNED), nothing)
        require_all_replaceable(self.path, outputs)

    def lock(self) -> None:
        """Claim the folder. The system frees the claim when this process ends, however it ends."""
        self.require_usable()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=LOCK_WAIT_SECONDS)
        except Timeout:
            raise UserError(
                f"Another job is working in {self.path}. Wait for it, stop it, or use another "
                "output folder."
            ) from None
        for folder in (self.path, self.path / RESULTS):  # what a killed job was writing
            for leftover in folder.glob(f".{'[0-9a-f]' * 12}{PARTIAL_SUFFIX}"):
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
        token = uuid.uuid4().hex
        write_text(self.path / files.JOB_TOKEN, token)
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

    def record(self) -> RunRecord:
        file = self.path / RECORD
        try:
            return parse_versioned(RunRecord, file.read_bytes(), file)
        except FileNotFoundError:
            raise UserError(
                f"{self.path} is not a run: it has no {RECORD}. "
                "Give the folder that training wrote."
            ) from None
        except ValueError as error:
            raise UserError(f"{file} is damaged. Restore it from a copy.") from error

    def save(self, config: BaseModel, record: RunRecord) -> None:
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
        raise CannotWrite(
            f"Cannot write to {run}: {error.strerror or error}. Check that the disk has room and "
            "that you may write there, then try again."
        ) from error


def _is_token(file: Path) -> bool:
    return file.stat().st_size == 32 and bool(re.fullmatch(rb"[0-9a-f]+", file.read_bytes()))
