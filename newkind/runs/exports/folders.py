"""Filling an output folder: all or nothing, under names that any system accepts."""

import posixpath
import re
import shutil
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from newkind.core.atomic import PARTIAL_SUFFIX
from newkind.core.errors import UserError

_ASIDE = f".sorting{PARTIAL_SUFFIX}"
MAX_NAME_BYTES = 200  # most file systems allow 255, and a number may be added

_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)", re.IGNORECASE)


def require_empty(out: Path) -> Path:
    """`out` as an absolute path. What a killed command left in it does not count."""
    out = out.expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(f.name != _ASIDE for f in out.iterdir())):
        raise UserError(
            f"{out} exists and is not an empty folder. Delete it, or use another --out."
        )
    return out


@contextmanager
def filling(out: Path) -> Iterator[Path]:
    """Yield a hidden folder in `out`, whose content moves up into `out` on success."""
    existed, aside = out.exists(), out / _ASIDE
    content, lock = aside / "content", FileLock(aside / "lock")
    aside.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another command is filling {out}. Use another --out.") from None
    try:
        require_empty(out)  # that other command may have just finished
        shutil.rmtree(content, ignore_errors=True)
        content.mkdir()
        yield content
        for entry in list(content.iterdir()):
            entry.rename(out / entry.name)
    finally:
        lock.release()
        shutil.rmtree(aside, ignore_errors=True)
        if not existed:
            with suppress(OSError):  # it is not empty, so all went well
                out.rmdir()


def safe_name(text: str, suffix: str = "") -> str:
    """`text + suffix` as one visible file name that Linux, macOS and Windows all accept."""
    name = _FORBIDDEN.sub("_", unicodedata.normalize("NFC", text))
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore") + _FORBIDDEN.sub("_", suffix)
    name = re.sub(r"^[.\s-]|[.\s]$", "_", name)
    return f"_{name}" if _DEVICE.match(name) or not name else name


class Names:
    """The names given out in each folder, kept distinct even where the file system ignores case."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute
        self._execute("CREATE TABLE names (name PRIMARY KEY, next_number) WITHOUT ROWID")

    def claim(self, folder: str, stem: str, suffix: str = "") -> str:
        """`folder/stem.suffix`, or else the first that is free of `stem-2`, `stem-3` and so on."""
        name = first = f"{folder}/{safe_name(stem, suffix)}"
        while not self._execute(
            "INSERT OR IGNORE INTO names VALUES (?, 2)", [name.casefold()]
        ).rowcount:
            key = [first.casefold()]
            [[number]] = self._execute("SELECT next_number FROM names WHERE name = ?", key)
            self._execute("UPDATE names SET next_number = next_number + 1 WHERE name = ?", key)
            name = f"{folder}/{safe_name(stem, f'-{number}{suffix}')}"
        return name

    def claim_like(self, folder: str, path: str, suffix: str | None = None) -> str:
        """A place for the file at `path`, without the folders that it was in."""
        stem, own_suffix = posixpath.splitext(posixpath.basename(path))
        return self.claim(folder, stem, suffix or own_suffix[:10])
