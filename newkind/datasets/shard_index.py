"""A shard's index: where each image lies in the tar file, what it is called, and its label."""

import gzip
import hashlib
import io
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.npyio import NpzFile

from newkind.core import storage
from newkind.core.boxes import Box, split_name
from newkind.core.errors import UserError
from newkind.datasets.manifest import ShardEntry, index_file
from newkind.datasets.traits import COLOUR_BYTES, Traits

# NumPy reads an array's header with `ast`, which is not safe in threads before Python 3.11.8.
_PARSING = threading.Lock()

UNLABELLED = -1
ROW = np.dtype(
    [
        ("offset", "<u8"),
        ("size", "<u4"),
        ("label", "<i4"),
        ("checksum", "<u8"),
        ("digest", "<u8"),
        ("stamp", "<u8"),
    ]
)
DETAIL = np.dtype([("time", "<f8"), ("hash", "<u8"), ("flags", "u1"), ("box", "<i4", 4)])
_NO_BOX = (-1, -1, -1, -1)


class Record(NamedTuple):
    offset: int  # of the image's bytes in the tar file
    size: int
    label: int  # into the manifest's classes
    checksum: int  # of the stored bytes
    digest: int  # of the original file, which differs where a smaller copy is stored
    stamp: int  # of the original's size and times; 0 where unknown
    path: str
    source: str  # where the original was; empty where there is none to tell
    group: str = ""
    traits: Traits = Traits()
    columns: str = ""  # the other cells of its row in the user's table, as a JSON object


def hash64(data: bytes) -> int:
    """The first 8 bytes of the SHA-256, big-endian."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big")


def digest_of(file: bytes, box: Box | None) -> int:
    """What `Dataset.digests` holds for this image file, or for a box in it."""
    return item_digest(hash64(file), box)


def item_digest(file_hash: int, box: Box | None) -> int:
    return hash64(f"{file_hash} {tuple(box)}".encode()) if box else file_hash


class Strings:
    """A list of strings that stays compressed until asked, and is never a million objects."""

    def __init__(self, compressed: bytes) -> None:
        self.compressed = compressed

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Strings":
        text = "".join(f"{string}\0" for string in strings)
        return cls(gzip.compress(text.encode("utf-8", "surrogateescape"), 6, mtime=0))

    def __getitem__(self, position: int) -> str:
        data, ends = self._expanded
        start = ends[position - 1] + 1 if position else 0
        return data[start : ends[position]].decode("utf-8", "surrogateescape")

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Strings, (self.compressed,)

    def all(self) -> list[str]:
        return gzip.decompress(self.compressed).decode("utf-8", "surrogateescape").split("\0")[:-1]

    @cached_property
    def _expanded(self) -> tuple[bytes, np.ndarray]:
        data = gzip.decompress(self.compressed)
        return data, np.flatnonzero(np.frombuffer(data, np.uint8) == 0).astype(np.uint32)


@dataclass(frozen=True)
class ShardDetails:
    """The part of an index that reading images does not need."""

    rows: np.ndarray  # [n] of DETAIL
    colours: np.ndarray  # uint8 [n, COLOUR_BYTES]
    groups: Strings
    cameras: Strings
    columns: Strings

    @classmethod
    def of(cls, records: Sequence[Record]) -> "ShardDetails":
        def row(record: Record) -> tuple:
            traits = record.traits
            time = math.nan if traits.time is None else traits.time
            box = split_name(record.path)[1] or _NO_BOX
            return time, traits.hash, traits.flags, box

        colours = b"".join(record.traits.colours for record in records)
        return cls(
            np.array(list(map(row, records)), DETAIL),
            np.frombuffer(colours, np.uint8).reshape(-1, COLOUR_BYTES),
            Strings.of(record.group for record in records),
            Strings.of(record.traits.camera for record in records),
            Strings.of(record.columns for record in records),
        )

    @classmethod
    def load(cls, location: str, entry: ShardEntry) -> "ShardDetails":
        with _open(location, entry) as arrays:
            return cls._from(arrays, entry.images)

    @classmethod
    def _from(cls, arrays: NpzFile, images: int) -> "ShardDetails":
        """An array that an index of an earlier format lacks gets its neutral value."""
        empty = Strings.of([""] * images)
        groups, cameras, columns = (
            Strings(arrays[key].tobytes()) if key in arrays else empty
            for key in ("groups", "cameras", "columns")
        )
        rows = arrays.get("details", np.array([(math.nan, 0, 0, _NO_BOX)], DETAIL).repeat(images))
        colours = arrays.get("colours", np.zeros((images, COLOUR_BYTES), np.uint8))
        return cls(rows, colours, groups, cameras, columns)

    def traits(self) -> list[Traits]:
        columns = zip(self.rows.tolist(), self.cameras.all(), self.colours, strict=True)
        return [
            Traits(None if math.isnan(time) else time, camera, hash, flags, colours.tobytes())
            for (time, hash, flags, _), camera, colours in columns
        ]


@dataclass(frozen=True)
class ShardIndex:
    rows: np.ndarray  # [n] of ROW
    paths: Strings
    sources: Strings
    details: ShardDetails | None = None

    @classmethod
    def of(cls, records: Sequence[Record]) -> "ShardIndex":
        return cls(
            np.array([record[: len(ROW.descr)] for record in records], ROW),
            Strings.of(record.path for record in records),
            Strings.of(record.source for record in records),
            ShardDetails.of(records),
        )

    @classmethod
    def load(cls, location: str, entry: ShardEntry, *, details: bool = False) -> "ShardIndex":
        with _open(location, entry) as arrays:
            paths, sources = _strings(arrays, "paths", "sources")
            more = ShardDetails._from(arrays, entry.images) if details else None
            return cls(arrays["rows"], paths, sources, more)

    def save(self, location: str) -> str:
        """Write the index under the name that its SHA-256 gives it, and return that hash."""
        arrays: dict[str, Any] = {"rows": self.rows}
        strings = {"paths": self.paths, "sources": self.sources}
        if self.details:
            arrays["details"] = self.details.rows
            arrays["colours"] = self.details.colours
            strings["groups"] = self.details.groups
            strings["cameras"] = self.details.cameras
            strings["columns"] = self.details.columns
        arrays |= {key: np.frombuffer(value.compressed, np.uint8) for key, value in strings.items()}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        sha256 = hashlib.sha256(buffer.getvalue()).hexdigest()
        storage.write(storage.join(location, index_file(sha256)), buffer.getvalue())
        return sha256

    def records(self) -> list[Record]:
        columns: list[list] = [self.rows.tolist(), self.paths.all(), self.sources.all()]
        if self.details:
            columns += [
                self.details.groups.all(),
                self.details.traits(),
                self.details.columns.all(),
            ]
        return [Record(*row, *rest) for row, *rest in zip(*columns, strict=True)]


@contextmanager
def _open(location: str, entry: ShardEntry) -> Iterator[NpzFile]:
    data = _read_checked(location, entry)
    with _PARSING, np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        yield arrays


def _read_checked(location: str, entry: ShardEntry) -> bytes:
    url = storage.join(location, entry.index_file)
    try:
        data = storage.read(url)
    except OSError as error:
        problem = f"cannot be read ({storage.describe(error)})"
    else:
        if hashlib.sha256(data).hexdigest() == entry.index_sha256:
            return data
        problem = "has been altered"
    raise UserError(
        f"{storage.shown(url)}, the index of {storage.shown(entry.file)}, {problem}. "
        "Copy the whole folder again, or repeat the `newkind pack` or `newkind index` command."
    )


def _strings(arrays: NpzFile, *keys: str) -> list[Strings]:
    return [Strings(arrays[key].tobytes()) for key in keys]


class IndexedShard(NamedTuple):
    entry: ShardEntry
    contents: ShardIndex
