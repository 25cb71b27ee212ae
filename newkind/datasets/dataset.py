"""Packed images by row number, from a folder, an HTTP server or an object store."""

import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.core.parallel import ordered_map
from newkind.datasets.manifest import SKIPPED, Manifest, NoShards, locate
from newkind.datasets.shard_index import UNLABELLED, ShardIndex, hash64
from newkind.datasets.spool import Spool

__all__ = ["Dataset", "NoShards", "Shard"]


class Shard(NamedTuple):
    name: str
    start: int
    stop: int
    sha256: str


class Dataset:
    """Random access to a shard folder. Holds no open file, so it can be forked and pickled.

    Attributes:
        classes: the names of the classes that have an image, sorted.
        labels: int32 [N], into `classes`; -1 where unlabelled.
        digests: uint64 [N], of each original file's bytes.
        fingerprint: changes when images, labels, paths or their order do.
    """

    def __init__(self, location: str | Path, *, spool: Path | None = None) -> None:
        self.location = storage.resolve(location)
        self.manifest = manifest = Manifest.load(self.location)
        self.fingerprint = manifest.fingerprint
        self.notes = list(manifest.notes)
        self._urls = [locate(self.location, entry) for entry in manifest.shards]
        self._spool = Spool(spool) if any(map(storage.is_remote, self._urls)) else None
        self._indexes = list(
            ordered_map(
                lambda entry: ShardIndex.load(self.location, entry),
                manifest.shards,
                storage.threads_for(self.location),
            )
        )
        self._starts = np.cumsum([0, *(len(index.rows) for index in self._indexes)]).tolist()
        self.shards = tuple(
            Shard(storage.shown(entry.file), self._starts[at], self._starts[at + 1], entry.sha256)
            for at, entry in enumerate(manifest.shards)
        )
        self.digests = np.concatenate([index.rows["digest"] for index in self._indexes])
        stored = np.concatenate([index.rows["label"] for index in self._indexes])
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
        shard, position = self._find(row)
        return self._indexes[shard].paths[position]

    def source(self, row: int) -> str | None:
        """Where the original file was when it was packed."""
        shard, position = self._find(row)
        return self._indexes[shard].sources[position] or None

    @cached_property
    def skipped(self) -> list[tuple[str, str]]:
        """The path of each file that was left out, and why."""
        if not self.manifest.skipped:
            return []
        url = storage.join(self.location, SKIPPED)
        try:
            rows = tables.parse_table(storage.read(url), storage.shown(url), ["path", "reason"])
        except FileNotFoundError:
            return [(SKIPPED, f"this list of {self.manifest.skipped:,} skipped files is missing")]
        return [(row.verbatim("path"), row["reason"]) for row in rows]

    def read(self, row: int) -> bytes:
        """The image file's bytes, checked. A remote shard is downloaded whole, once."""
        shard, position = self._find(row)
        offset, size, _, checksum, *_ = self._indexes[shard].rows[position].item()
        spool = self._spool_for(shard)
        for _ in range(2 if spool else 1):
            with self._explaining(shard):
                data, file_size = self._read_part(shard, offset, size)
            if len(data) == size and hash64(data) == checksum:
                return data
            if spool:  # The damage may be in this machine's copy only.
                spool.discard(self.manifest.shards[shard])
        self._check_size(shard, file_size)
        raise self._damaged(shard, f"has been altered: {self.path(row)!r} fails its checksum")

    def peek(self, row: int) -> bytes:
        """`read` for a few scattered rows: fetches only the image, where the server can."""
        shard, position = self._find(row)
        spool = self._spool_for(shard)
        if spool and not spool.path(self.manifest.shards[shard]).exists():
            offset, size, _, checksum, *_ = self._indexes[shard].rows[position].item()
            with self._explaining(shard):
                data = storage.read_range(self._urls[shard], offset, size)
            if data is not None and hash64(data) == checksum:
                return data
        return self.read(row)

    def check(self) -> None:
        """Raise unless every shard is there at its stated size. Reads no image."""

        def check_one(shard: int) -> None:
            with self._explaining(shard):
                self._check_size(shard, storage.size(self._urls[shard]))

        threads = max(map(storage.threads_for, self._urls))
        list(ordered_map(check_one, range(len(self.shards)), threads))

    def _find(self, row: int) -> tuple[int, int]:
        if not 0 <= row < len(self):
            raise IndexError(f"row {row} of {len(self)}")
        shard = bisect.bisect_right(self._starts, row) - 1
        return shard, int(row) - self._starts[shard]

    def _spool_for(self, shard: int) -> Spool | None:
        return self._spool if storage.is_remote(self._urls[shard]) else None

    def _read_part(self, shard: int, offset: int, size: int) -> tuple[bytes, int]:
        """Those bytes of the tar file, and the size of all of it."""
        url, spool = self._urls[shard], self._spool_for(shard)
        while True:
            path = spool.fetch(url, self.manifest.shards[shard]) if spool else Path(url)
            try:
                with path.open("rb", buffering=0) as file:
                    file.seek(offset)
                    return file.read(size), file.seek(0, 2)
            except FileNotFoundError:
                if not spool:  # Otherwise another process has just needed its room.
                    raise

    def _check_size(self, shard: int, size: int | None) -> None:
        stated = self.manifest.shards[shard].bytes
        if size is not None and size != stated:
            problem = "is cut off" if size < stated else "has been altered"
            raise self._damaged(shard, f"{problem}: it has {size:,} bytes, not {stated:,}")

    @contextmanager
    def _explaining(self, shard: int) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise self._damaged(shard, "is missing") from error
        except PermissionError as error:
            raise UserError(
                f"No access to {error.filename or storage.shown(self._urls[shard])}: "
                f"{storage.describe(error)}. Check its permissions and your credentials."
            ) from error

    def _damaged(self, shard: int, problem: str) -> UserError:
        again = "delete it and repeat the `newkind pack` command"
        if self.manifest.made_by == "index":
            again = "repeat the `newkind index` command"
        return UserError(
            f"The shard {storage.shown(self._urls[shard])} {problem}. Copy it again, or {again}."
        )
