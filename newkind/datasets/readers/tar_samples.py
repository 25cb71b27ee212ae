"""Another tool's WebDataset shard: which of its files are images, and which label each has."""

import json
import posixpath
import re
import tarfile
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from newkind.core.images import EXTENSIONS
from newkind.datasets import sources
from newkind.datasets.readers import archives
from newkind.datasets.readers.entries import Reading

MAX_LABEL_BYTES = 2**24

_LABELS = (".cls", ".json")
_EXTRA = re.compile(r"(?i)(.*)\.(mask|seg(mentation)?|depth|normals?|alpha|labels?|thumb(nail)?)")
_INTEGER = re.compile(r"[+-]?\d{1,18}(\.0*)?")


class Member(NamedTuple):
    path: str
    info: tarfile.TarInfo
    file: IO[bytes]

    def content(self, limit: int) -> bytes:
        if not self.info.isreg() or self.info.issparse():
            raise ValueError("it is a link or a sparse file in the archive")
        if self.info.size > limit:
            raise ValueError(f"it is over the limit of {limit // 10**6} MB")
        self.file.seek(self.info.offset_data)
        return self.file.read(self.info.size)


class Sample(NamedTuple):
    member: Member
    label_files: Sequence[Member]
    skipped: str = ""  # as in `Entry`
    lost: str = ""


def members(file: IO[bytes]) -> list[Member]:
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as archive:
        infos = [info for info in archive if not info.isdir()]
        archives.require_end_mark(archive)
    found = (Member(sources.printable(posixpath.normpath(i.name)), i, file) for i in infos)
    return [member for member in found if not any(map(sources.is_litter, member.path.split("/")))]


def samples(members: Sequence[Member]) -> Iterator[Sample]:
    """WebDataset takes a name up to its first dot for the key, and so merges `a.1.jpg` and
    `a.2.jpg`. Here each is an image, with the label of its own name or else of that key.
    """
    for group in _groups(members):
        by_stem: dict[str, list[Member]] = {}
        for member in group:
            by_stem.setdefault(_stem(member.path), []).append(member)
        labels = {
            stem: [m for m in files if sources.extension(m.path) in _LABELS]
            for stem, files in by_stem.items()
        }
        shared = labels.get(key := _key(group[0].path), [])
        pictures = {
            stem: found
            for stem, files in by_stem.items()
            if (found := [m for m in files if sources.extension(m.path) in EXTENSIONS])
        }
        main = [stem for stem in pictures if labels[stem] or not _EXTRA.fullmatch(stem)]
        for stem, files in by_stem.items():
            label_files = labels[stem] or shared
            if stem in pictures and (stem in main or not main):
                first, *others = pictures[stem]
                yield Sample(first, label_files)
                for other in others:
                    yield Sample(other, label_files, lost="its sample has another image")
            elif stem in pictures:
                yield Sample(pictures[stem][0], [], skipped="a mask or other extra of its sample")
            elif not pictures or (stem != key and any(m.path.endswith(".cls") for m in files)):
                unread = sources.unread_pictures([sources.Skip(m.path, "") for m in files], [])
                reason = "a sample with no image"
                lost = labels[stem] or unread
                yield Sample(files[0], labels[stem], "" if lost else reason, reason)


def label(files: Sequence[Member], key: str, reading: Reading) -> str:
    """A number or a name. Absent, null and negative are all empty."""
    content = {sources.extension(file.path): file.content(MAX_LABEL_BYTES) for file in files}
    value: object = None
    try:
        if ".cls" in content:
            value = content[".cls"].decode("utf-8-sig")
        elif ".json" in content:
            value = json.loads(content[".json"])
            value = value.get(key) if isinstance(value, dict) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its label file is damaged: {error}") from error
    if isinstance(value, list | dict):
        raise ValueError(f"its {key!r} is not one name or number")
    text = "" if value is None else str(value).strip()
    if _INTEGER.fullmatch(text) and text not in reading.classes:
        number = int(text.partition(".")[0])
        return str(number) if number >= 0 else ""
    return text


def _groups(members: Sequence[Member]) -> Iterator[list[Member]]:
    """Plain `tar` may scatter a sample's files, and joined archives may repeat a key."""
    groups: dict[str, list[dict[str, Member]]] = {}
    for member in members:
        with_key = groups.setdefault(_key(member.path), [{}])
        if member.path in with_key[-1]:
            with_key.append({})
        with_key[-1][member.path] = member
    return (list(group.values()) for with_key in groups.values() for group in with_key)


def _key(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0]
