"""Where cached views are kept, how much room they take, and clearing them."""

import json
import os
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import filelock

from newkind.core.overwrite import json_with

DESCRIPTION = "views.json"


@dataclass(frozen=True)
class CacheEntry:
    """The views made by one backbone with one preprocessing."""

    folder: Path
    title: str

    @cached_property
    def bytes(self) -> int:
        return sum(part.stat().st_size for part in self.folder.rglob("*") if part.is_file())

    def clear(self) -> bool:
        """Delete it, unless a running job holds it."""
        for file in self.folder.glob("*.lock"):
            try:
                filelock.FileLock(file).acquire(timeout=0).lock.release()
            except filelock.Timeout:
                return False
        shutil.rmtree(self.folder)
        return True


def hold(folder: Path) -> filelock.BaseFileLock:
    """Keep `CacheEntry.clear` away from the folder for as long as the result lives."""
    lock = filelock.FileLock(folder / f"{uuid.uuid4().hex}.lock", thread_local=False)
    with suppress(OSError):  # a finished cache may be read-only
        lock.acquire()
    return lock


def cache_root(configured: str | Path | None = None) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "newkind")
    return Path(configured or os.environ.get("NEWKIND_CACHE") or default).expanduser()


def entries(root: Path) -> list[CacheEntry]:
    """Only folders that describe themselves count, so clearing never touches anything else."""
    is_ours = json_with("backbone", "preprocessing")
    found = []
    for file in sorted(root.glob(f"views/*/{DESCRIPTION}")):
        with suppress(ValueError):  # another program's views.json
            if is_ours(file):
                key = json.loads(file.read_bytes())
                title = f"{key['backbone']} at {key['preprocessing']['size']} px"
                found.append(CacheEntry(file.parent, title))
    return found


def free_bytes(root: Path) -> int:
    existing = next(folder for folder in (root, *root.absolute().parents) if folder.exists())
    return shutil.disk_usage(existing).free
