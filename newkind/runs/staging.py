"""Changing a run's model and the files that go with it, all or nothing.

The files are first written to a hidden folder named after the new model's id. Saving `model.json`
is the one step that commits them, and they then move into place. If the process is killed in
between, whoever next opens the run finds the folder of the model's id and completes the move.
"""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from newkind.core.atomic import move_over, sync_folder, write_text
from newkind.core.card import ModelCard
from newkind.runs.files import ASSIGNMENTS, ASSIGNMENTS_CHECKSUM, PUBLISHING_LOCK, REPORT, REVIEWED
from newkind.runs.folder import locked

_FILES = (REVIEWED, ASSIGNMENTS, ASSIGNMENTS_CHECKSUM, REPORT)  # in order of moving
_PREFIX = ".staged-"

log = logging.getLogger(__name__)


def publishing_lock(run: Path) -> AbstractContextManager[None]:
    """Held from reading the model's card to saving a changed one."""
    return locked(run, PUBLISHING_LOCK)


@contextmanager
def staging(run: Path, card: ModelCard) -> Iterator[Path]:
    """Yield a folder to write in as if it were the run. The caller holds the publishing lock."""
    for leftover in run.glob(f"{_PREFIX}*"):
        shutil.rmtree(leftover)
    aside = run / f"{_PREFIX}unfinished"
    try:
        yield aside
        write_text(aside / ASSIGNMENTS_CHECKSUM, _checksum(aside / ASSIGNMENTS))
        aside.rename(run / f"{_PREFIX}{card.id}")
    finally:
        shutil.rmtree(aside, ignore_errors=True)
    sync_folder(run)
    card.save(run)
    complete(run, card.id)


def complete(run: Path, model_id: str) -> None:
    """Move into place what was staged for this model. Several processes may do so at once."""
    staged = run / f"{_PREFIX}{model_id}"
    if not staged.is_dir():
        return
    for name in _FILES:
        with suppress(FileNotFoundError):
            if name == ASSIGNMENTS and (staged / name).exists():
                _keep_edits(run)
            move_over(staged / name, run / name)
    sync_folder(run)
    shutil.rmtree(staged, ignore_errors=True)


def edited_copy(run: Path) -> Path | None:
    """Where `assignments.csv` will be kept, if it is not the file that newkind wrote."""
    if not (run / ASSIGNMENTS).is_file():
        return None
    checksum = _checksum(run / ASSIGNMENTS)
    written = run / ASSIGNMENTS_CHECKSUM
    if written.is_file() and written.read_text() == checksum:
        return None
    return run / f"assignments.edited-{checksum[:8]}.csv"


def _keep_edits(run: Path) -> None:
    copy = edited_copy(run)
    if copy is not None:
        shutil.copy2(run / ASSIGNMENTS, copy)
        log.warning(
            f"{ASSIGNMENTS} had been edited, so it is kept as {copy}. To turn the edits into "
            f"decisions, run `newkind review {run} --import {copy} --publish`."
        )


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
