"""Finding the images in a folder or an object store, and reading them."""

import errno
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.images import EXTENSIONS
from newkind.datasets.problems import NO_SUCH_FILE, Cause, Problem, Skip

MAX_FILE_BYTES = 250_000_000
ANSWERS = ".answers"  # the folder that a service keeps beside the images that it captures
# Files that may describe images.
ANNOTATION_EXTENSIONS = frozenset(
    {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xml", ".yaml", ".yml"}
)

_LITTER = re.compile(
    r"\._.*|\.DS_Store|\.localized|\.directory|\.git\w*|\.picasa\.ini|(eh)?thumbs\.db|desktop\.ini"
    r"|Icon\r|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information",
    re.IGNORECASE | re.DOTALL,
)
# A file server's bins, snapshots and previews, which hold copies of real images.
_SYSTEM_FOLDER = re.compile(
    r"\..*|[#@~](recycle|(recently-)?snapshot)|@(__thumb|tmp|Transcode|SynoResource|sharebin)"
    r"|RECYCLER|FOUND\.\d{3}|lost\+found|DfsrPrivate|Network Trash Folder"
    r"|Temporary Items|__pycache__",
    re.IGNORECASE | re.DOTALL,
)
_UNREAD_PICTURE = re.compile(
    r"(.*)\.(cr[23w]|nef|arw|dng|orf|raf|rw2|jp2|j2k|jxl|dcm|psd|tga|exr|fits|czi|nd2|svs|ndpi)",
    re.IGNORECASE | re.DOTALL,
)
_VIDEO = re.compile(r"(?is).*\.(mp4|m4v|mov|avi|mkv|mpe?g|wmv|asf|webm|mts|flv|3gp)")

UNREAD_FORMAT = Problem(
    Cause.UNREADABLE, "a picture in a format that cannot be read: convert it to JPEG, PNG or TIFF"
)
VIDEO = Problem(Cause.VIDEO, "it is a video: save its frames as images to use them")
_HIDDEN_FOLDER = Problem(Cause.HIDDEN_FOLDER, "a hidden or system folder")
_NOT_AN_IMAGE = Problem(
    Cause.NOT_AN_IMAGE, "its extension is not that of an image format that can be read"
)
_NOT_A_FILE = Problem(Cause.NOT_AN_IMAGE, "not a regular file")
_VERSION_DETAILS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime")


class Source(NamedTuple):
    path: str  # relative to the folder, with forward slashes
    url: str  # what to open
    stamp: str = ""  # changes when the file may have; empty where that cannot be known

    @property
    def may_exist(self) -> bool:
        """A remote file is not asked for until it is read."""
        return bool(self.stamp) or storage.is_remote(self.url)


@dataclass
class Listing:
    images: list[Source] = field(default_factory=list)
    others: list[Skip] = field(default_factory=list)  # all else that is there, but for litter
    answers: list[str] = field(default_factory=list)  # the files in `ANSWERS` folders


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
    return Listing(sorted(listing.images), sorted(listing.others), sorted(listing.answers))


def read(url: str) -> bytes | OSError:
    try:
        return storage.read(url, MAX_FILE_BYTES)
    except OSError as error:
        return error
    except UnicodeEncodeError:
        return OSError(errno.EILSEQ, "its name needs a UTF-8 locale; set PYTHONUTF8=1")


def problem_for(error: OSError) -> Problem:
    if isinstance(error, FileNotFoundError):
        return NO_SUCH_FILE
    return Problem(Cause.UNREADABLE, f"cannot be read: {storage.describe(error)}")


def reason_for(error: OSError) -> str:
    return problem_for(error).reason


def is_video(name: str) -> bool:
    return bool(_VIDEO.fullmatch(name.strip()))


def is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


def unread_pictures(others: Iterable[str], images: Iterable[str]) -> set[str]:
    """The paths of raw photos and the like, but for those with a readable twin among `images`."""
    found = list(filter(None, map(_UNREAD_PICTURE.fullmatch, others)))
    twins = {path.rpartition(".")[0] for path in images} if found else set()
    return {match[0] for match in found if match[1] not in twins}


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
        real = Path(folder).resolve()
        if real in seen:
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
        if is_folder and entry.name == ANSWERS:
            listing.answers += [f"{path}/{name}" for name in storage.names_in(entry.path)]
        elif is_folder and _SYSTEM_FOLDER.fullmatch(entry.name):
            listing.others.append(Skip(path, _HIDDEN_FOLDER))
        elif is_folder:
            subfolders.append(entry)
        elif not is_file:
            listing.others.append(Skip(path, _NOT_A_FILE))
        elif extension(entry.name) in EXTENSIONS:
            listing.images.append(Source(path, entry.path, version))
        else:
            listing.others.append(Skip(path, VIDEO if is_video(path) else _NOT_AN_IMAGE))
    return subfolders


def _scan_store(root: str, exclude: Sequence[str]) -> Listing:
    try:
        objects = storage.list_objects(root)
    except OSError as error:
        raise UserError(
            f"Cannot list {storage.shown(root)}: {storage.describe(error)}. Check the name and "
            "your credentials."
        ) from error
    if not objects:
        raise UserError(
            f"There is nothing at {storage.shown(root)}. Check the bucket's name and the prefix."
        )
    inner = tuple(f"{folder}/" for folder in exclude if folder.startswith(f"{root}/"))
    listing = Listing()
    hidden = set()
    for path, details in objects.items():
        url = storage.join(root, path) if path else root
        parts = (path or root.rpartition("/")[2]).split("/")
        if url.startswith(inner) or any(map(_LITTER.fullmatch, parts)):
            continue
        depths = [at for at, part in enumerate(parts[:-1], 1) if _SYSTEM_FOLDER.fullmatch(part)]
        if depths and parts[depths[0] - 1] == ANSWERS:
            listing.answers.append(path)
        elif depths:
            hidden.add("/".join(parts[: depths[0]]))
        elif not path or extension(path) in EXTENSIONS:
            versions = [str(details[key]) for key in _VERSION_DETAILS if key in details]
            listing.images.append(Source("/".join(parts), url, " ".join(versions)))
        else:
            listing.others.append(Skip(path, VIDEO if is_video(path) else _NOT_AN_IMAGE))
    listing.others += [Skip(path, _HIDDEN_FOLDER) for path in hidden]
    return listing
