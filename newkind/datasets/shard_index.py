"""A shard's index: where each image lies in the tar file, what it is called, and its label."""

import gzip
import hashlib
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.datasets.manifest import ShardEntry, index_file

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


class Record(NamedTuple):
    offset: int  # of the image's bytes in the tar file
    size: int
    label: int  # into the manifest's classes
    checksum: int  # of the stored bytes
    digest: int  # of the original file, which differs where a smaller copy is stored
    stamp: int  # of the original's size and times; 0 where unknown
    path: str
    source: str  # where the original was; empty where there is none to tell


def hash64(data: bytes) -> int:
    """The first 8 bytes of the SHA-256, big-endian."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big")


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
class ShardIndex:
    rows: np.ndarray  # [n] of ROW
    paths: Strings
    sources: Strings

    @classmethod
    def of(cls, records: Sequence[Record]) -> "ShardIndex":
        return cls(
            np.array([record[:-2] for record in records], ROW),
            Strings.of(record.path for record in records),
            Strings.of(record.source for record in records),
        )

    @classmethod
    def load(cls, location: str, entry: ShardEntry) -> "ShardIndex":
        url = storage.join(location, entry.index_file)
        try:
            data = storage.read(url)
        except OSError as error:
            problem = f"cannot be read ({storage.describe(error)})"
        else:
            if hashlib.sha256(data).hexdigest() == entry.index_sha256:
                with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                    paths, sources = (Strings(arrays[k].tobytes()) for k in ("paths", "sources"))
                    return cls(arrays["rows"], paths, sources)
            problem = "has been altered"
        raise UserError(
            f"{storage.shown(url)}, the index of {storage.shown(entry.file)}, {problem}. "
            "Copy the whole folder again, or repeat the `newkind pack` or `newkind index` command."
        )

    def save(self, location: str) -> str:
        """Write the index under the name that its SHA-256 gives it, and return that hash."""
        buffer = io.BytesIO()
        np.savez(
            buffer,
            rows=self.rows,
            paths=np.frombuffer(self.paths.compressed, np.uint8),
            sources=np.frombuffer(self.sources.compressed, np.uint8),
        )
        sha256 = hashlib.sha256(buffer.getvalue()).hexdigest()
        storage.write(storage.join(location, index_file(sha256)), buffer.getvalue())
        return sha256

    def records(self) -> list[Record]:
        columns = zip(self.rows.tolist(), self.paths.all(), self.sources.all(), strict=True)
        return [Record._make((*row, path, source)) for row, path, source in columns]


class IndexedShard(NamedTuple):
    entry: ShardEntry
    contents: ShardIndex
