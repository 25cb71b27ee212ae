"""Packed images by row number, from a folder, an HTTP server or an object store."""

import bisect
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.core.parallel import ordered_map
from newkind.datasets import signed_urls, sources
from newkind.datasets.manifest import SKIPPED, Manifest, locate
from newkind.datasets.shard_index import UNLABELLED, ShardIndex, hash64

KEPT_INDEXES = 1024  # those of later shards are read again when they are needed

_recent_index = lru_cache(64)(ShardIndex.load)
_copies_lock = threading.Lock()


class Shard(NamedTuple):
    name: str
    start: int
    stop: int
    sha256: str
    url: str


class Dataset:
    """Random access to a shard folder. Holds no open file, so it can be forked and pickled.

    Attributes:
        classes: the names of the classes that have an image, sorted.
        labels: int32 [N], into `classes`; -1 where unlabelled.
        digests: uint64 [N], of each original file's bytes.
        fingerprint: changes when images, labels, paths or their order do.
    """

    def __init__(self, location: str | Path) -> None:
        self.location = storage.resolve(location)
        self.manifest = manifest = Manifest.load(self.location)
        self.fingerprint = manifest.fingerprint
        self.notes = list(manifest.notes)
        self._starts = np.cumsum([0, *(entry.images for entry in manifest.shards)]).tolist()
        signed = signed_urls.recall(self.fingerprint) if manifest.made_by == "index" else {}
        self.shards = tuple(
            Shard(
                storage.shown(entry.file),
                start,
                stop,
                entry.sha256,
                signed.get(entry.index_sha256) or locate(self.location, entry),
            )
            for entry, (start, stop) in zip(manifest.shards, pairwise(self._starts), strict=True)
        )
        self.digests = np.empty(len(self), np.uint64)
        stored = np.empty(len(self), np.int32)
        self._indexes: list[ShardIndex] = []
        load = partial(ShardIndex.load, self.location)
        indexes = ordered_map(load, manifest.shards, storage.threads_for(self.location))
        for shard, index in zip(self.shards, indexes, strict=True):
            self.digests[shard.start : shard.stop] = index.rows["digest"]
            stored[shard.start : shard.stop] = index.rows["label"]
            if len(self._indexes) < KEPT_INDEXES:
                self._indexes.append(index)
        used = sorted(np.unique(stored[stored != UNLABELLED]), key=lambda n: manifest.classes[n])
        self.classes = tuple(manifest.classes[number] for number in used)
        # One entry longer than the classes, so that -1 looks up -1.
        renumbered = np.full(len(manifest.classes) + 1, UNLABELLED, np.int32)
        renumbered[used] = np.arange(len(used))
        self.labels = renumbered[stored]

    def __len__(self) -> int:
        return self._starts[-1]

    def path(self, row: int) -> str:
        """Relative to the labelled or unlabelled folder, with forward slashes."""
        shard, position = self.find(row)
        return self.index(shard).paths[position]

    def source(self, row: int) -> str | None:
        """Where the original file was when it was packed."""
        shard, position = self.find(row)
        return self.index(shard).sources[position] or None

    def has_stamp(self, row: int, file: Path) -> bool:
        """Whether `file` has the size and times of the row's original. If not, compare digests."""
        shard, position = self.find(row)
        stamp = sources.stamp_at(file)
        return bool(stamp) and hash64(stamp.encode()) == self.index(shard).rows["stamp"][position]

    @cached_property
    def skipped(self) -> list[tuple[str, str]]:
        """The path of each file that was left out, and why."""
        if not self.manifest.skipped:
            return []
        url = storage.join(self.location, SKIPPED)
        try:
            rows = tables.own_rows(storage.read(url))
        except FileNotFoundError:
            return [(SKIPPED, f"this list of {self.manifest.skipped:,} skipped files is missing")]
        return [(row["path"], row["reason"]) for row in rows]

    def index(self, shard: int) -> ShardIndex:
        if shard < len(self._indexes):
            return self._indexes[shard]
        return _recent_index(self.location, self.manifest.shards[shard])

    def read(self, row: int) -> bytes:
        """The image file's bytes, checked. For scattered rows: training reads in sequence."""
        shard, position = self.find(row)
        record = self.index(shard).rows[position]
        url = self.shards[shard].url
        offset, size = int(record["offset"]), int(record["size"])
        with self.explaining(row):
            data = storage.read_range(url, offset, size)
            if data is None:
                with _copies_lock:
                    copy = _whole_copy(url, self.shards[shard].sha256)
                    copy.seek(offset)
                    data = copy.read(size)
        if hash64(data) != record["checksum"]:
            _whole_copy.cache_clear()
            raise self.damage(row)
        return data

    def check(self) -> None:
        """Raise unless every shard is there at its stated size. Reads no image."""
        threads = max(storage.threads_for(shard.url) for shard in self.shards)
        list(ordered_map(self._check_size, range(len(self.shards)), threads))

    def damage(self, row: int) -> UserError:
        """Why a row's bytes were not found in its shard."""
        shard, _ = self.find(row)
        self._check_size(shard)
        return self._damaged(shard, f"has been altered: {self.path(row)!r} fails its checksum")

    @contextmanager
    def explaining(self, row: int) -> Iterator[None]:
        """Name the row's shard if it turns out to be missing or forbidden."""
        shard, _ = self.find(row)
        try:
            yield
        except FileNotFoundError as error:
            raise self._damaged(shard, "is missing") from error
        except PermissionError as error:
            raise UserError(
                f"No access to {storage.shown(self.shards[shard].url)}: "
                f"{storage.describe(error)}. Check its permissions and your credentials. If it was "
                "indexed by a signed URL, repeat the `newkind index` command on this machine."
            ) from error

    def find(self, row: int) -> tuple[int, int]:
        """A row's shard, and its position there."""
        if not 0 <= row < len(self):
            raise IndexError(f"row {row} of {len(self)}")
        shard = bisect.bisect_right(self._starts, row) - 1
        return shard, int(row) - self._starts[shard]

    def _check_size(self, shard: int) -> None:
        with self.explaining(self.shards[shard].start):
            size = storage.size(self.shards[shard].url)
        stated = self.manifest.shards[shard].bytes
        if size is not None and size != stated:
            problem = "is cut off" if size < stated else "has been altered"
            raise self._damaged(shard, f"{problem}: it has {size:,} bytes, not {stated:,}")

    def _damaged(self, shard: int, problem: str) -> UserError:
        again = "delete it and repeat the `newkind pack` command"
        if self.manifest.made_by == "index":
            again = "repeat the `newkind index` command"
        url = storage.shown(self.shards[shard].url)
        return UserError(f"The shard {url} {problem}. Copy it again, or {again}.")


@lru_cache(32)
def _whole_copy(url: str, sha256: str) -> IO[bytes]:
    """A shard from a server that has no ranges, in a file that goes when it is forgotten."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with storage.stream(url) as source:
        shutil.copyfileobj(source, copy)
    return copy
