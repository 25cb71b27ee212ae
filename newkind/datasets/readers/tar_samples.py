"""Another tool's WebDataset shard: which of its files are images, and which label each has."""

import json
import posixpath
import re
import tarfile
from collections.abc import Container, Iterator, Sequence
from typing import IO, NamedTuple

from newkind.core.images import EXTENSIONS
from newkind.datasets import sources
from newkind.datasets.problems import Cause, Problem
from newkind.datasets.readers import archives
from newkind.datasets.readers.entries import Reading
from newkind.datasets.readers.predictions import author_of

MAX_LABEL_BYTES = 2**24

_LABELS = (".cls", ".json")
_EXTRA = re.compile(r"(?i)(.*)\.(mask|seg(mentation)?|depth|normals?|alpha|labels?|thumb(nail)?)")
_INTEGER = re.compile(r"[+-]?\d{1,18}(\.0*)?")
_SECOND_IMAGE = Problem(Cause.AMBIGUOUS_NAME, "its sample has another image")
_AN_EXTRA = Problem(Cause.NOT_AN_IMAGE, "a mask or other extra of its sample")
_NO_IMAGE = "a sample with no image"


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


class TarSample(NamedTuple):
    member: Member
    label_files: Sequence[Member]
    problem: Problem | None = None


def members(file: IO[bytes]) -> list[Member]:
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as archive:
        infos = [info for info in archive if not info.isdir()]
        archives.require_end_mark(archive)
    found = (Member(sources.printable(posixpath.normpath(i.name)), i, file) for i in infos)
    return [member for member in found if not any(map(sources.is_litter, member.path.split("/")))]


def samples(members: Sequence[Member]) -> Iterator[TarSample]:
    """WebDataset takes a name up to its first dot for the key, and so merges `a.1.jpg` and
    `a.2.jpg`. Here each is an image, with the label of its own name or else of that key.
    """
    for group in _groups(members):
        yield from _samples_with_one_key(group)


def _samples_with_one_key(group: Sequence[Member]) -> Iterator[TarSample]:
    key = _key(group[0].path)
    by_stem: dict[str, list[Member]] = {}
    for member in group:
        by_stem.setdefault(_stem(member.path), []).append(member)
    labels = {stem: _with_extension(files, _LABELS) for stem, files in by_stem.items()}
    pictures = {stem: _with_extension(files, EXTENSIONS) for stem, files in by_stem.items()}
    pictures = {stem: files for stem, files in pictures.items() if files}
    extras = {stem for stem in pictures if _EXTRA.fullmatch(stem) and not labels[stem]}
    if len(extras) == len(pictures):  # They are extras of nothing, so they are the images.
        extras = set()

    for stem, files in by_stem.items():
        if stem in extras:
            yield TarSample(pictures[stem][0], [], _AN_EXTRA)
        elif stem in pictures:
            label_files = labels[stem] or labels.get(key, [])
            first, *others = pictures[stem]
            yield TarSample(first, label_files)
            for other in others:
                yield TarSample(other, label_files, _SECOND_IMAGE)
        elif not pictures or (stem != key and _with_extension(files, [".cls"])):
            is_lost = labels[stem] or sources.unread_pictures([m.path for m in files], [])
            cause = Cause.MISSING if is_lost else Cause.NOT_AN_IMAGE
            yield TarSample(files[0], labels[stem], Problem(cause, _NO_IMAGE))


def _with_extension(files: Sequence[Member], extensions: Container[str]) -> list[Member]:
    return [file for file in files if sources.extension(file.path) in extensions]


def label(files: Sequence[Member], key: str, reading: Reading) -> str:
    """A number or a name. Empty if it is absent, null, negative, or marked as a model's."""
    content = {sources.extension(file.path): file.content(MAX_LABEL_BYTES) for file in files}
    value: object = None
    try:
        if ".cls" in content:
            value = content[".cls"].decode("utf-8-sig")
        elif ".json" in content:
            value = json.loads(content[".json"])
            if isinstance(value, dict):
                is_prediction = author_of(value.get("source")) == "model"
                value = None if is_prediction else value.get(key)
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
