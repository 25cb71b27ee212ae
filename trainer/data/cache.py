"""The view cache: the frozen blocks' tokens for a few views of each image, on this node's disk.

A file holds one view of one chunk of a shard, as raw float16 [images, T, D]. Its path names
the backbone's weights, the preprocessing and the shard's checksum, so other recipes, seeds and
class counts find it, and a stale file cannot be found. Files appear whole or not at all.
"""

import hashlib
import json
import math
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from newkind.core.atomic import replacing, write_text
from newkind.core.cache_folder import DESCRIPTION, free_bytes
from newkind.core.errors import UserError
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.runtime.distributed import World

FORMAT_VERSION = 1  # raise it when the same key would give other tokens
CHUNK_IMAGES = 128
DISK_SHARE = 0.8  # of the free disk, which the cache may take
DTYPE = torch.float16


@dataclass(frozen=True)
class Chunk:
    stem: Path
    start: int  # rows of the data set
    stop: int

    def file(self, view: int) -> Path:
        return self.stem.with_suffix(f".view{view}")


class ViewCache:
    """The chunks that hold one rank's rows."""

    def __init__(self, root: Path, encoder: Encoder, rows: np.ndarray, *, backbone: str) -> None:
        self._encoder = encoder
        key = {
            "format_version": FORMAT_VERSION,
            "weights": encoder.prefix.fingerprint(),
            "preprocessing": encoder.views.preprocessing.model_dump(),
            "flip": encoder.views.flip,
            "bf16": encoder.bf16,
        }
        self._description = json.dumps({"backbone": backbone, **key}, indent=2)
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        self.folder = root / "views" / digest[:16]
        every = [
            Chunk(
                self.folder / shard.sha256[:24] / f"{start - shard.start:06d}",
                start,
                min(start + CHUNK_IMAGES, shard.stop),
            )
            for shard in encoder.views.dataset.shards
            for start in range(shard.start, shard.stop, CHUNK_IMAGES)
        ]
        needed = np.unique(np.searchsorted([chunk.start for chunk in every], rows, "right") - 1)
        self.chunks = [every[index] for index in needed]

    def bytes(self, chunk: Chunk) -> int:
        return (chunk.stop - chunk.start) * math.prod(self._encoder.token_shape) * DTYPE.itemsize

    def missing(self, views: int) -> list[tuple[Chunk, int]]:
        return [
            (chunk, view)
            for chunk in self.chunks
            for view in range(views)
            if not (file := chunk.file(view)).is_file() or file.stat().st_size != self.bytes(chunk)
        ]

    def lack_of_room(self, views: int, world: World) -> str | None:
        """Ranks on one node share its disk, so their needs are added up."""
        needed = sum(self.bytes(chunk) for chunk, _ in self.missing(views))
        nodes = world.all_gather_object((socket.gethostname(), needed, free_bytes(self.folder)))
        for node, _, free in nodes:
            total = sum(amount for other, amount, _ in nodes if other == node)
            if total > DISK_SHARE * free:
                return (
                    f"Caching {views} views needs {decimal(total)} in {self.folder.parent} on "
                    f"{node}, more than {DISK_SHARE:.0%} of the {decimal(free)} that are free"
                )
        return None

    def build(self, missing: list[tuple[Chunk, int]]) -> Iterator[int]:
        """Write what is missing, and yield the number of images in each file."""
        write_text(self.folder / DESCRIPTION, self._description)
        jobs = [(np.arange(chunk.start, chunk.stop), view) for chunk, view in missing]
        for (chunk, view), tokens in zip(missing, self._encoder.numbered_views(jobs), strict=True):
            stored = tokens.to(DTYPE).cpu()
            if not stored.isfinite().all():
                raise UserError(
                    "This backbone's tokens do not fit 16 bits, so they cannot be cached. "
                    "Set data.cached_views to 0."
                )
            with replacing(chunk.file(view)) as aside:
                aside.write_bytes(stored.numpy().data)
            yield len(stored)

    def reader(self, views: int) -> "CacheReader":
        return CacheReader(self.chunks, views, self._encoder.token_shape)


@dataclass
class CacheReader:
    """Maps the files into memory, so the cache may be larger than it."""

    chunks: list[Chunk]
    views: int
    token_shape: tuple[int, int]

    @cached_property
    def maps(self) -> list[list[Tensor]]:
        """[chunk][view] -> [images, T, D]. Unlike NumPy's maps, these keep no file open."""
        return [[self._map(chunk, view) for view in range(self.views)] for chunk in self.chunks]

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.array([chunk.start for chunk in self.chunks])

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's chunk, and its place there."""
        chunks = np.searchsorted(self._starts, rows, "right") - 1
        return chunks, rows - self._starts[chunks]

    def read(self, rows: np.ndarray, views: np.ndarray, out: Tensor | None = None) -> Tensor:
        """rows [b] and view numbers [v, b] -> [v, b, T, D], in `out` if it is given."""
        if out is None:
            out = torch.empty(*views.shape, *self.token_shape, dtype=DTYPE)
        places = list(zip(*(part.tolist() for part in self.locate(rows)), strict=True))
        for targets, numbers in zip(out, views.tolist(), strict=True):
            for target, (chunk, place), view in zip(targets, places, numbers, strict=True):
                target.copy_(self.maps[chunk][view][place])
        return out

    def _map(self, chunk: Chunk, view: int) -> Tensor:
        shape = (chunk.stop - chunk.start, *self.token_shape)
        file = str(chunk.file(view))
        return torch.from_file(file, shared=False, size=math.prod(shape), dtype=DTYPE).view(shape)

    def __reduce__(self) -> tuple[object, ...]:
        return CacheReader, (self.chunks, self.views, self.token_shape)  # a worker maps its own
