"""Zip and tar files, unpacked into a temporary folder so that they read as folders do."""

import errno
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.core.images import EXTENSIONS
from newkind.datasets import sources
from newkind.datasets.problems import Broken, Cause, Problem

NAME = re.compile(r".*\.(zip|tar|tgz|tar\.(gz|bz2|xz))", re.IGNORECASE | re.DOTALL)
ANNOTATIONS = sources.ANNOTATION_EXTENSIONS | {".names", ".labels"}
MAX_GROWTH = 200  # unpacked over packed
ANY_GROWTH_BYTES = 2**29  # up to this size, any growth is allowed

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a link or a device


def unpack(location: str, folder: Path, encoding: str | None) -> list[Broken]:
    """Return the images that could not be taken out. Files that nothing reads are left empty."""
    name = storage.shown(location)
    lost = []
    total = 0
    try:
        with storage.local_copy(location) as file:
            most = max(ANY_GROWTH_BYTES, MAX_GROWTH * file.stat().st_size)
            is_zip = name.lower().endswith(".zip")
            for member in _zip(file, encoding) if is_zip else _tar(file):
                total += member.size
                if total > most:
                    raise UserError(
                        f"{name} unpacks to over {MAX_GROWTH} times its size. If that is right, "
                        "unpack it yourself and give the folder."
                    )
                reason = _write(member, folder)
                if reason and _is_image(member.name):
                    problem = Problem(Cause.UNREADABLE, reason)
                    lost.append(Broken(sources.printable(member.name), None, problem))
    except (*_DAMAGE, RuntimeError, ValueError, LookupError, OSError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"Cannot unpack {name}: {storage.describe(error)}. If it is cut off, copy it again. "
            "Otherwise unpack it yourself, and give the folder."
        ) from error
    return lost


def inside_wrapper(folder: Path, *, labelled: bool) -> Path:
    """Most archives have one folder around their content. The only class is not one."""
    inner = [entry for entry in folder.iterdir() if not sources.is_litter(entry.name)]
    folders = [entry for entry in inner if entry.is_dir() and entry.name != sources.ANSWERS]
    if len(folders) != 1 or any(_is_read(entry.name) for entry in inner if entry.is_file()):
        return folder
    if not labelled:
        return folders[0]
    if all(
        _is_image(entry.name) or sources.is_litter(entry.name) for entry in folders[0].iterdir()
    ):
        return folder
    return inside_wrapper(folders[0], labelled=True)


def _is_image(name: str) -> bool:
    return sources.extension(name) in EXTENSIONS


def _is_read(name: str) -> bool:
    return _is_image(name) or sources.extension(name) in ANNOTATIONS - {".txt"}


def _write(member: _Member, folder: Path) -> str:
    """Write one file. Return the reason if it cannot be written, and otherwise nothing."""
    parts = PurePosixPath(member.name.replace("\\", "/").lstrip("/")).parts
    if not parts or ".." in parts or ":" in parts[0][1:2]:
        return "its name leads out of the archive"
    if member.open is None:
        return "it is a link in the archive"
    limit = sources.MAX_FILE_BYTES if _is_image(member.name) else tables.MAX_BYTES
    if member.size > limit:
        return f"it is over the limit of {limit // 10**6} MB"
    target = folder.joinpath(*parts)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            wanted = sources.extension(member.name) in EXTENSIONS | ANNOTATIONS
            content = member.open() if wanted else None
            if content:
                shutil.copyfileobj(content, file)
    except (FileExistsError, NotADirectoryError):
        return "the archive has another file of that name"
    return ""


def _zip(file: Path, encoding: str | None) -> Iterator[_Member]:
    try:  # macOS writes names in UTF-8 without saying so.
        archive = zipfile.ZipFile(file, metadata_encoding=encoding or "utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    with archive:
        for info in archive.infolist():
            if not info.filename.endswith(("/", "\\")):
                is_link = stat.S_ISLNK(info.external_attr >> 16)
                opener = None if is_link else partial(archive.open, info)
                yield _Member(info.filename, info.file_size, opener)


def _tar(file: Path) -> Iterator[_Member]:
    with tarfile.open(file) as archive:
        for info in archive:
            if not info.isdir():
                readable = info.isreg() or info.islnk()
                opener = partial(archive.extractfile, info) if readable else None
                yield _Member(info.name, info.size, opener)
        require_end_mark(archive)


def require_end_mark(archive: tarfile.TarFile) -> None:
    """tarfile takes a file that stops at the end of a member, or a bad header, for the end."""
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it has no end mark")
