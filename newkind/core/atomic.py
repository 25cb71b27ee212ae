"""Writing a file so that a reader, or a crash, sees all of the old one or all of the new."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"
_OWNER_ONLY = 0o600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` to write to; on success it is synced and takes `path`'s place.

    The new file keeps the permissions of the one that it replaces.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    replaced = _status(path)
    try:
        if replaced:
            aside.touch(mode=_OWNER_ONLY)  # the old file may be private
        yield aside
        with aside.open("rb+") as file:
            os.fsync(file.fileno())
        _set_permissions(aside, like=replaced)
        aside.replace(path)
        sync_folder(path.parent)
    finally:
        aside.unlink(missing_ok=True)


def move_over(source: Path, target: Path) -> None:
    """Rename `source` to `target`, and keep the permissions of the file that it replaces."""
    _set_permissions(source, like=_status(target))
    source.replace(target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as aside:
        aside.write_text(text, encoding="utf-8")


def sync_folder(folder: Path) -> None:
    """Make renames in `folder` survive a power cut. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _status(path: Path) -> os.stat_result | None:
    return path.stat() if path.is_file() else None


def _set_permissions(path: Path, like: os.stat_result | None) -> None:
    if like is None:
        return
    if os.name == "posix":
        with suppress(PermissionError):  # only a member of a group may give it a file
            os.chown(path, -1, like.st_gid)
    with suppress(PermissionError):  # FAT and some network file systems have no modes
        path.chmod(stat.S_IMODE(like.st_mode))
