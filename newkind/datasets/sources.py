"""Finding the images in a folder or an object store, and reading them."""

import errno
import itertools
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.images import EXTENSIONS
from newkind.core.parallel import ordered_map

MAX_FILE_BYTES = 250_000_000

_LITTER = re.compile(
    r"\._.*|\.DS_Store|\.localized|\.directory|\.git\w*|\.picasa\.ini|(eh)?thumbs\.db|desktop\.ini"
    r"|Icon\r|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information",
    re.IGNORECASE | re.DOTALL,
)
_HIDDEN_FOLDER = "a hidden folder"
_NOT_AN_IMAGE = "its extension is not that of an image format that can be read"
_VERSION_DETAILS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime")


class Source(NamedTuple):
    path: str  # relative to the folder, with forward slashes
    url: str  # what to open
    stamp: str = ""  # changes when the file may have; empty where that cannot be known


class Skip(NamedTuple):
    path: str
    reason: str


@dataclass
class Listing:
    images: list[Source] = field(default_factory=list)
    others: list[Skip] = field(default_factory=list)  # all else that is there, but for litter


def find_images(location: str) -> list[Source]:
    """The images at any depth under `location`, sorted by path; or the one file that it names."""
    location = storage.resolve(location)
    if storage.is_http(location):
        return [Source(unquote(urlsplit(location).path).rpartition("/")[2], location)]
    if Path(location).is_file():
        return [Source(printable(Path(location).name), location)]
    return scan(location).images


def scan(location: str, exclude: Sequence[str] = ()) -> Listing:
    """Everything under a resolved `location`, but for the folders `exclude`."""
    if storage.is_remote(location):
        listing = _scan_store(location, exclude)
    else:
        listing = _scan_folder(location, exclude)
    return Listing(sorted(listing.images), sorted(listing.others))


def read_all(sources: Iterable[Source]) -> Iterator[tuple[Source, bytes | OSError]]:
    """Each file's bytes, or why not, in order. Reads a bounded way ahead, in parallel."""
    rest = iter(sources)
    if (first := next(rest, None)) is None:
        return
    threads = max(4, storage.threads_for(first.url))
    yield from ordered_map(lambda s: (s, read(s.url)), itertools.chain([first], rest), threads)


def read(url: str) -> bytes | OSError:
    try:
        return storage.read(url, MAX_FILE_BYTES)
    except OSError as error:
        return error
    except UnicodeEncodeError:
        return OSError(errno.EILSEQ, "its name needs a UTF-8 locale; set PYTHONUTF8=1")


def stamp_at(file: Path) -> str:
    """Empty if there is no such file."""
    try:
        status = file.stat()
    except (OSError, ValueError):
        return ""
    return _stamp(status) if stat.S_ISREG(status.st_mode) else ""


def _stamp(status: os.stat_result) -> str:
    # The change time catches an edit whose tool put the modification time back.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def printable(name: str) -> str:
    """A file name as valid Unicode. Bytes that are not UTF-8 show as \\xe9."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def extension(name: str) -> str:
    """Lower case, with the dot."""
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return dot and dot + suffix.strip().lower()


def _scan_folder(root: str, exclude: Sequence[str]) -> Listing:
    if not Path(root).is_dir():
        problem = "is not a folder" if Path(root).exists() else "does not exist"
        raise UserError(f"{root} {problem}. Give a folder of images.")
    real_root = Path(root).resolve()
    # A link to a folder above the root is a loop too: it leads back in.
    seen = {*real_root.parents, *({Path(folder).resolve() for folder in exclude} - {real_root})}
    listing = Listing()
    pending = deque([(root, "")])
    while pending:
        folder, prefix = pending.popleft()
        if (real := Path(folder).resolve()) in seen:
            continue
        seen.add(real)
        for entry in _list_folder(folder, prefix, listing):
            # Links wait until last, so that an image reached both ways goes by its real path.
            queue = pending.append if entry.is_symlink() else pending.appendleft
            queue((entry.path, f"{prefix}{printable(entry.name)}/"))
    return listing


def _list_folder(folder: str, prefix: str, listing: Listing) -> list[os.DirEntry[str]]:
    """Add one folder's files to `listing`, and return its subfolders."""
    try:
        with os.scandir(folder) as scanner:
            entries = sorted(scanner, key=lambda entry: entry.name)
    except OSError as error:
        # Nobody knows how many images it holds, so it cannot be weighed like one broken file.
        if Path(folder).name == "lost+found":
            return []
        raise UserError(
            f"Cannot list {folder}: {error.strerror}. Make it readable, or move it away."
        ) from error

    subfolders = []
    for entry in entries:
        if _LITTER.fullmatch(entry.name):
            continue
        path = prefix + printable(entry.name)
        try:
            is_folder, is_file = entry.is_dir(), entry.is_file()
            version = "" if is_folder else _stamp(entry.stat())
        except OSError:  # A link to nowhere or to itself: reading it will give the reason.
            is_folder, is_file, version = False, True, ""
        if is_folder and entry.name.startswith("."):
            listing.others.append(Skip(path, _HIDDEN_FOLDER))
        elif is_folder:
            subfolders.append(entry)
        elif not is_file:
            listing.others.append(Skip(path, "not a regular file"))
        elif extension(entry.name) in EXTENSIONS:
            listing.images.append(Source(path, entry.path, version))
        else:
            listing.others.append(Skip(path, _NOT_AN_IMAGE))
    return subfolders


def _scan_store(root: str, exclude: Sequence[str]) -> Listing:
    try:
        objects = storage.list_objects(root)
    except OSError as error:
        raise UserError(
            f"Cannot list {root}: {storage.describe(error)}. Check the name and your credentials."
        ) from error
    if not objects:
        raise UserError(f"There is nothing at {root}. Check the bucket's name and the prefix.")
    inner = tuple(f"{folder}/" for folder in exclude if folder.startswith(f"{root}/"))
    listing = Listing()
    hidden = set()
    for path, details in objects.items():
        url = storage.join(root, path) if path else root
        parts = (path or root.rpartition("/")[2]).split("/")
        if url.startswith(inner) or any(map(_LITTER.fullmatch, parts)):
            continue
        if depths := [at for at, part in enumerate(parts[:-1], 1) if part.startswith(".")]:
            hidden.add("/".join(parts[: depths[0]]))
        elif not path or extension(path) in EXTENSIONS:
            versions = [str(details[key]) for key in _VERSION_DETAILS if key in details]
            listing.images.append(Source("/".join(parts), url, " ".join(versions)))
        else:
            listing.others.append(Skip(path, _NOT_AN_IMAGE))
    listing.others += [Skip(path, _HIDDEN_FOLDER) for path in hidden]
    return listing
