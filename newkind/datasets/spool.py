"""A bounded local folder of downloaded shards, shared by the processes of a machine."""

import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import filelock

from newkind.core import storage
from newkind.core.cache_folder import SPOOL, cache_root
from newkind.core.errors import UserError
from newkind.datasets.manifest import ShardEntry

log = logging.getLogger(__name__)

LIMIT_VARIABLE = "NEWKIND_SPOOL_GB"
DEFAULT_LIMIT_BYTES = 64 * 10**9
_IN_USE_SECONDS = 5


class Spool:
    """Shards by their SHA-256. The least recently read make room for new ones."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or cache_root() / SPOOL
        self._limit = _configured_limit()
        self._warned = False

    def path(self, entry: ShardEntry) -> Path:
        """Where the shard is if it is here. Another process may remove it at any moment."""
        return self.folder / f"{entry.sha256}.tar"

    def fetch(self, url: str, entry: ShardEntry) -> Path:
        """Download the shard unless it is here. Of processes that ask together, one does it."""
        path = self.path(entry)
        with suppress(FileNotFoundError):
            os.utime(path)
            return path
        self.folder.mkdir(parents=True, exist_ok=True)
        waiting_since = time.time()
        # Shards share 256 slots, so that locks and notes do not pile up.
        partial = self.folder / f"{entry.sha256[:2]}.part"
        failure = partial.with_suffix(".failure")
        with self._lock(partial):
            if path.exists():
                return path
            # Or each waiting process in turn would spend its own minute on a dead link.
            with suppress(FileNotFoundError):
                failed, _, message = failure.read_text("utf-8").partition("\n")
                if failed == storage.shown(url) and failure.stat().st_mtime > waiting_since:
                    raise storage.Unreachable(message)
            try:
                self._reserve(partial, entry.bytes)
                storage.download(url, partial)
                partial.replace(path)
            except storage.Unreachable as error:
                failure.write_text(f"{storage.shown(url)}\n{error}", "utf-8")
                raise
            finally:
                partial.unlink(missing_ok=True)
        return path

    def discard(self, entry: ShardEntry) -> None:
        with suppress(OSError):
            self.path(entry).unlink()

    def _lock(self, file: Path, timeout: float = -1) -> filelock.BaseFileLock:
        return filelock.FileLock(file.with_suffix(".lock"), timeout=timeout)

    def _reserve(self, partial: Path, size: int) -> None:
        """Make room for `size` bytes, and claim them against other processes' downloads."""
        with self._lock(self.folder / "room"):
            partial.with_suffix(".size").write_text(str(size))
            partial.touch()
            promised = sum(self._promised(other) for other in self.folder.glob("*.part"))
            shards = []
            for shard in self.folder.glob("*.tar"):
                with suppress(FileNotFoundError):
                    status = shard.stat()
                    shards.append((status.st_mtime, status.st_size, shard))
            held = sum(length for _, length, _ in shards)
            half_the_room = (shutil.disk_usage(self.folder).free + held) // 2
            limit = self._limit or min(DEFAULT_LIMIT_BYTES, half_the_room)
            for last_read, length, shard in sorted(shards):
                if held + promised <= limit:
                    break
                with suppress(OSError):  # Windows cannot remove a file that is being read.
                    shard.unlink()
                    held -= length
                self._warn_if_in_use(last_read, limit)

    def _promised(self, partial: Path) -> int:
        """The final size of a download in progress. One whose process has died is removed."""
        try:
            with self._lock(partial, timeout=0):
                partial.unlink(missing_ok=True)
                return 0
        except filelock.Timeout:
            return int(partial.with_suffix(".size").read_text())

    def _warn_if_in_use(self, last_read: float, limit: int) -> None:
        if time.time() - last_read < _IN_USE_SECONDS and not self._warned:
            self._warned = True
            log.warning(
                "%s holds %.3g GB, too little for the shards in use, so some will be downloaded "
                "repeatedly. Raise %s, or point NEWKIND_CACHE at a larger disk.",
                self.folder,
                limit / 1e9,
                LIMIT_VARIABLE,
            )


def _configured_limit() -> int | None:
    if not (text := os.environ.get(LIMIT_VARIABLE)):
        return None
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text) * 1e9)) > 0:
            return limit
    raise UserError(f"{LIMIT_VARIABLE} is {text!r}. Set it to a number of gigabytes, such as 50.")
