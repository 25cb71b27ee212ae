"""Finding the files that an annotation file names, though it may come from another system."""

import functools
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from newkind.core import storage
from newkind.core.images import EXTENSIONS
from newkind.datasets import sources
from newkind.datasets.problems import NO_SUCH_FILE, Cause, Problem
from newkind.datasets.sources import Source

SAMPLE = 200
_INDEXED_FOLDERS = 3  # every camera has an IMG_0001.JPG, so a name alone narrows little

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a file's name
_LOCAL_STORAGE = re.compile(r".*/data/local-files/\?d=")


def find_all(
    names: Iterable[str],
    bases: Sequence[str],
    scopes: Callable[[], Iterable[Sequence[Source]]],
    listed: Container[str] | None = None,
) -> dict[str, Source | Problem]:
    """For each name its file, or why there is no telling. A missing file is left for the reader.

    One folder serves all names, since choosing name by name could mix up equal ones. It is the
    base that holds most of them as they are written. If no base holds any, it is the scope (a list
    of images) in which most names match the end of a path.
    Remote files are taken to exist, unless the urls of those that do are `listed`.
    """
    names = list(dict.fromkeys(names))
    urls = {name for name in names if storage.is_remote(portable(name))}
    found: dict[str, Source | Problem] = {
        name: Source(name_of(name), storage.resolve(portable(name))) for name in urls
    }
    names = [name for name in names if name not in urls]
    sample = names[:SAMPLE]
    folders = _Folders()

    def held_by(base: str) -> int:
        if storage.is_remote(base):
            paths = [storage.join(base, portable(name)) for name in sample if stem(name) != name]
            return sum(listed is None or path in listed for path in paths)
        return sum(bool(folders.find(base, name, complete=False).stamp) for name in sample)

    base = max(bases, key=held_by)
    if sample and not held_by(base):
        searches = [PathSearch(scope) for scope in scopes()]
        search = max(searches, key=lambda s: s.hits(sample), default=None)
        if search and any(map(search.matches, sample)):
            return found | search.find_all(names)
    return found | {name: folders.find(base, name) for name in names}


def portable(path: str) -> str:
    path = path.strip()
    local = _LOCAL_STORAGE.match(path)
    if local:
        return "/" + unquote(path[local.end() :])
    return path if storage.is_remote(path) else posixpath.normpath(path.replace("\\", "/"))


def name_of(path: str) -> str:
    """What outputs call the file that an annotation file calls `path`."""
    return storage.shown(portable(path))


def stem(name: str) -> str:
    return name.rpartition(".")[0] if sources.extension(name) in EXTENSIONS else name


def loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(name: str) -> list[str]:
    return loosely(portable(name)).split("/")


class _Folders:
    """Paths as they are written, but for what Windows or macOS ignore."""

    def __init__(self) -> None:
        self._names = functools.cache(self._list)

    def find(self, base: str, name: str, *, complete: bool = True) -> Source:
        path = portable(name)
        if storage.is_remote(base):
            return Source(path, storage.join(base, path))
        for spelling in (path, name):
            file = Path(base, spelling)
            stamp = sources.stamp_at(file)
            if stamp:
                return Source(path, os.path.normpath(file), stamp)
        file = Path(base, path)
        if not PureWindowsPath(path).drive:
            file = self._respelt(file, complete)
        return Source(path, os.path.normpath(file), sources.stamp_at(file))

    def _respelt(self, file: Path, complete: bool) -> Path:
        found = Path(file.anchor)
        for part in file.parts[1:]:
            matches = self._names(found).get(loosely(part), [])
            exact = [name for name in matches if loosely(name) == loosely(part)]
            if exact or not complete:  # to complete a name is to add its extension
                matches = exact
            found /= matches[0] if len(matches) == 1 else part
        return found

    @staticmethod
    def _list(folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        try:
            for entry in folder.iterdir():
                for key in {loosely(entry.name), loosely(stem(entry.name))}:
                    names.setdefault(key, []).append(entry.name)
        except (OSError, ValueError):
            pass
        return names


class _Likeness(NamedTuple):
    """How well a file's path fits a name. A greater one fits better."""

    shared_folders: int  # counted from the end
    same_name: bool
    same_stem: bool


class PathSearch:
    """Files by the end of their path, for ids and for paths of another machine."""

    def __init__(self, images: Sequence[Source]) -> None:
        self._by_end: dict[tuple[str, ...], list[Source]] = {}
        for image in images:
            for end in self._ends(loosely(image.url.replace(os.sep, "/")).split("/")):
                self._by_end.setdefault(end, []).append(image)

    def hits(self, names: Sequence[str]) -> int:
        return sum(len(self.matches(name)) == 1 for name in names)

    def find_all(self, names: Sequence[str]) -> dict[str, Source | Problem]:
        matches = {name: self.matches(name) for name in names}
        # Where names mostly give their file's folder, dog/1.jpg is not the missing cat/1.jpg.
        placed = {
            name: files
            for name, files in matches.items()
            if files and self._likeness(_parts(name), files[0]).shared_folders
        }
        if 2 * len(placed) > len(names):
            matches = {name: placed.get(name, []) for name in names}
        by_path = {portable(name): files for name, files in matches.items()}
        claims = Counter(files[0].url for files in by_path.values() if len(files) == 1)
        found: dict[str, Source | Problem] = {}
        for name, files in matches.items():
            path = portable(name)
            if len(files) > 1:
                reason = f"it may be {files[0].path} or {files[1].path}; give --images"
                found[name] = Problem(Cause.AMBIGUOUS_NAME, reason)
            elif not files:
                found[name] = NO_SUCH_FILE
            elif claims[files[0].url] > 1:
                reason = f"it and another name both lead to {files[0].path}"
                found[name] = Problem(Cause.AMBIGUOUS_NAME, reason)
            else:
                is_whole = f"/{files[0].path}".endswith(f"/{path}")
                found[name] = files[0]._replace(path=path) if is_whole else files[0]
        return found

    def matches(self, name: str) -> list[Source]:
        """Those whose path ends most like `name`."""
        parts = _parts(name)
        for last in (parts[-1], _UPLOAD_PREFIX.sub("", loosely(unquote(parts[-1])))):
            ends = self._ends([*parts[:-1], last])
            files = next(filter(None, map(self._by_end.get, ends)), None)
            if files:
                likeness = [self._likeness([*parts[:-1], last], file) for file in files]
                best = max(likeness)
                return [f for f, like in zip(files, likeness, strict=True) if like == best]
        return []

    @staticmethod
    def _likeness(parts: list[str], file: Source) -> _Likeness:
        *folders, name = loosely(file.url.replace(os.sep, "/")).split("/")
        pairs = enumerate(zip(folders[::-1], parts[-2::-1], strict=False))
        shared = next((at for at, (a, b) in pairs if a != b), min(len(folders), len(parts) - 1))
        return _Likeness(shared, name == parts[-1], stem(name) == stem(parts[-1]))

    @staticmethod
    def _ends(parts: list[str]) -> list[tuple[str, ...]]:
        """The longest first."""
        *folders, name = parts[-1 - _INDEXED_FOLDERS :]
        key = stem(name)
        key = key.lstrip("0") if key.isdecimal() else key  # A spreadsheet drops an id's zeros.
        return [(*folders[skip:], key) for skip in range(len(folders) + 1)]
