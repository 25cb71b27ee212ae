"""Filling an output folder: all or nothing, under names that any system accepts."""

import hashlib
import os
import posixpath
import re
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from newkind.core.atomic import PARTIAL_SUFFIX, write_text
from newkind.core.cache_folder import cache_root
from newkind.core.errors import UserError
from newkind.core.overwrite import InputPaths, require_replaceable

_ASIDE = f".sorting{PARTIAL_SUFFIX}"
MAX_NAME_BYTES = 200  # most file systems allow 255, and a number may be added

_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)", re.IGNORECASE)


def require_fillable(out: Path, maker: str, *, inputs: InputPaths = ()) -> None:
    """Stop unless `out` is new, empty, or an export by `maker` that nobody has changed since.

    A person who moves a file to another class folder has made a label, which must not be lost.

    Args:
        maker: the run and the format, or the start of what `filling` was told.
    """

    def is_ours(folder: Path) -> bool:
        if all(entry.name == _ASIDE for entry in folder.iterdir()):  # what a killed export leaves
            return True
        fingerprint, made_by = _receipt(folder).read_text(encoding="utf-8").split("\n")
        return made_by.startswith(maker) and fingerprint == _fingerprint(folder)

    require_replaceable(out, is_ours, inputs=inputs)


@contextmanager
def filling(out: Path, maker: str) -> Iterator[Path]:
    """Yield a hidden folder in `out`. On success its content takes the place of `out`'s."""
    existed = out.exists()
    aside = out / _ASIDE
    content = aside / "content"
    aside.mkdir(parents=True, exist_ok=True)
    lock = FileLock(aside / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another command is filling {out}. Use another --out.") from None
    try:
        shutil.rmtree(content, ignore_errors=True)
        content.mkdir()
        yield content
        require_fillable(out, maker)  # again, since writing may have taken hours
        _swap(out, content)
        with suppress(OSError):  # without a receipt, the folder only counts as someone else's
            write_text(_receipt(out), f"{_fingerprint(out)}\n{maker}")
    finally:
        lock.release()
        shutil.rmtree(aside, ignore_errors=True)
        if not existed:
            with suppress(OSError):  # it is not empty, so all went well
                out.rmdir()


def _swap(out: Path, content: Path) -> None:
    replaced = content.with_name("replaced")
    shutil.rmtree(replaced, ignore_errors=True)
    replaced.mkdir()
    for entry in list(out.iterdir()):
        if entry.name != _ASIDE:
            entry.rename(replaced / entry.name)
    for entry in list(content.iterdir()):
        entry.rename(out / entry.name)


def _receipt(out: Path) -> Path:
    """It is kept in the cache, because other tools take all that is in `out` for data."""
    return cache_root() / "exports" / hashlib.sha256(os.fsencode(out)).hexdigest()


def _fingerprint(out: Path) -> str:
    """Changes when anything in `out` is added, moved, edited or deleted, or made private."""
    fingerprint = hashlib.sha256()
    for folder, subfolders, files in os.walk(out):
        subfolders[:] = sorted(name for name in subfolders if name != _ASIDE)
        for name in subfolders:
            fingerprint.update(repr((folder, name, Path(folder, name).lstat().st_mode)).encode())
        for name in sorted(files):
            status = os.lstat(f"{folder}/{name}")
            facts = folder, name, status.st_mode, status.st_size, status.st_mtime_ns
            fingerprint.update(repr(facts).encode())
    return fingerprint.hexdigest()


def safe_name(text: str, suffix: str = "") -> str:
    """`text + suffix` as one visible file name that Linux, macOS and Windows all accept."""
    name = _FORBIDDEN.sub("_", unicodedata.normalize("NFC", text))
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore") + _FORBIDDEN.sub("_", suffix)
    name = re.sub(r"^[.\s-]|[.\s]$", "_", name)
    return f"_{name}" if _DEVICE.match(name) or not name else name


class FileNames:
    """The names given out in each folder, kept distinct even where the file system ignores case."""

    def __init__(self) -> None:
        self._last_numbers: dict[str, int] = {}

    def claim(self, folder: str, stem: str, suffix: str = "") -> str:
        """`folder/stem.suffix`, or else the first that is free of `stem-2`, `stem-3` and so on."""
        name = posixpath.join(folder, safe_name(stem, suffix))
        wanted = name.casefold()
        while name.casefold() in self._last_numbers:
            self._last_numbers[wanted] += 1
            name = posixpath.join(folder, safe_name(stem, f"-{self._last_numbers[wanted]}{suffix}"))
        self._last_numbers[name.casefold()] = 1
        return name

    def claim_like(self, folder: str, path: str, suffix: str | None = None) -> str:
        """A place for the file at `path`, without the folders that it was in."""
        stem, own_suffix = posixpath.splitext(posixpath.basename(path))
        return self.claim(folder, stem, suffix or own_suffix[:10])
