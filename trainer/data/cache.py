"""The view cache: the frozen blocks' tokens for a few views of each image, on this node's disk.

A file holds one view of one chunk of a shard, as raw float16 [images, T, D]. Its path names
the backbone's weights, the preprocessing and the shard's checksum, so other recipes, seeds and
class counts find it, and a stale file cannot be found. Files appear whole or not at all.

View 0 is the centre crop. It is never mirrored and always computed in fp32, so runs with and
without flips or bf16 share it, and the results can be read from it with no further pass.
"""

import hashlib
import io
import json
import math
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from newkind.core.atomic import replacing, write_text
from newkind.core.cache_folder import DESCRIPTION, free_bytes, hold
from newkind.core.errors import TransientError, UserError
from newkind.core.parallel import ordered_map
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.runtime.distributed import World

FORMAT_VERSION = 1  # raise it when the same key would give other tokens
CHUNK_IMAGES = 128
DISK_SHARE = 0.8  # of the free disk, which the cache may take
DTYPE = torch.float16
WRITERS = 4  # threads; most of their time is the wait for the disk


@dataclass(frozen=True)
class Chunk:
    centre_stem: str
    augmented_stem: str
    start: int  # rows of the data set
    stop: int

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.start, self.stop)

    def name(self, view: int) -> str:
        return f"{self.augmented_stem if view else self.centre_stem}.view{view}"

    def file(self, view: int) -> Path:
        return Path(self.name(view))


class ViewCache:
    """The chunks that hold one rank's rows."""

    def __init__(
        self,
        root: Path,
        encoder: Encoder,
        rows: np.ndarray,
        *,
        backbone: str,
        centre_tokens: Mapping[int, Tensor] | None = None,
    ) -> None:
        """`centre_tokens` has view 0 of some rows, which need not be computed again."""
        self._encoder = encoder
        self._centre_tokens = centre_tokens or {}
        centre_key = {
            "format_version": FORMAT_VERSION,
            "weights": encoder.prefix.fingerprint(),
            "preprocessing": encoder.views.preprocessing.model_dump(exclude_none=True),
            "flip": True,
            "bf16": False,
        }
        key = centre_key | {"flip": encoder.views.flip, "bf16": encoder.bf16}
        self.folder = _folder(root, key)
        self._centre_folder = _folder(root, centre_key)
        self._descriptions = {
            self.folder: {"backbone": backbone, **key},
            self._centre_folder: {"backbone": backbone, **centre_key},
        }

        every = []
        for shard in encoder.views.dataset.shards:
            for start in range(shard.start, shard.stop, CHUNK_IMAGES):
                stem = f"{shard.sha256[:24]}/{start - shard.start:06d}"
                stop = min(start + CHUNK_IMAGES, shard.stop)
                stems = (f"{self._centre_folder}/{stem}", f"{self.folder}/{stem}")
                every.append(Chunk(*stems, start, stop))
        first_rows = np.searchsorted(rows, [chunk.start for chunk in every])
        rows_per_chunk = np.diff(first_rows, append=len(rows))
        self.chunks = list(compress(every, rows_per_chunk))

    def bytes(self, chunk: Chunk) -> int:
        return (chunk.stop - chunk.start) * math.prod(self._encoder.token_shape) * DTYPE.itemsize

    def missing(self, views: int) -> list[tuple[Chunk, int]]:
        """Each chunk and view number whose file is absent or cut short."""
        wanted = [(chunk, view) for chunk in self.chunks for view in range(views)]
        return [(chunk, view) for chunk, view in wanted if not self._is_whole(chunk, view)]

    def _is_whole(self, chunk: Chunk, view: int) -> bool:
        file = chunk.file(view)
        return file.is_file() and file.stat().st_size == self.bytes(chunk)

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

    def hold(self) -> None:
        """Keep `newkind cache --clear` away for as long as this object lives."""
        self._locks = [hold(folder) for folder in self._descriptions]

    def build(self, missing: list[tuple[Chunk, int]]) -> Iterator[int]:
        """Write what is missing, and yield the number of images in each file.

        Workers decode, the device computes and threads write, all at the same time.
        """
        for folder, description in self._descriptions.items():
            write_text(folder / DESCRIPTION, json.dumps(description, indent=2))
        pixels = self._encoder.pixels([(chunk.rows, view) for chunk, view in missing])
        writes = (
            _writer(chunk.file(view), self._tokens(chunk, view, images))
            for (chunk, view), images in zip(missing, pixels, strict=True)
        )
        return ordered_map(lambda write: write(), writes, WRITERS)

    def _tokens(self, chunk: Chunk, view: int, images: Tensor) -> Tensor:
        if view:
            return self._encoder.encode(images)
        known = [self._centre_tokens.get(row) for row in chunk.rows.tolist()]
        places = [place for place, tokens in enumerate(known) if tokens is None]
        if len(places) == len(known):
            return self._encoder.exact.encode(images)
        computed = iter(self._encoder.exact.encode(images[places]).cpu() if places else ())
        return torch.stack([next(computed).to(DTYPE) if one is None else one for one in known])

    def reader(self, views: int) -> "CacheReader":
        return CacheReader(self.chunks, views, self._encoder.token_shape)


def _folder(root: Path, key: Mapping[str, object]) -> Path:
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    return root / "views" / digest[:16]


def _writer(file: Path, tokens: Tensor) -> Callable[[], int]:
    """Start copying the tokens to the host. The result waits for them, and writes them."""
    tokens = tokens.to(DTYPE)
    peak = tokens.abs().amax().to("cpu", non_blocking=True)
    stored = tokens.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream().record_event() if tokens.is_cuda else None

    def write() -> int:
        if copied:
            copied.synchronize()
        if not peak.isfinite():
            raise UserError(
                "This backbone's tokens do not fit 16 bits, so they cannot be cached. "
                "Set data.cached_views to 0."
            )
        with replacing(file) as aside:
            aside.write_bytes(stored.numpy().data)
        return len(stored)

    return write


@dataclass
class CacheReader:
    """Plain reads: maps would run out at 2M images, and end in a bus error if a disk fails."""

    chunks: list[Chunk]
    views: int
    token_shape: tuple[int, int]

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
        chunks, places = self.locate(rows)
        for targets, numbers in zip(out.numpy(), views.tolist(), strict=True):
            for target, chunk, place, view in zip(targets, chunks, places, numbers, strict=True):
                _fill(target, self.chunks[chunk].name(view), place * target.nbytes)
        return out

    def centre(self, rows: np.ndarray) -> Tensor:
        """[b, T, D] view 0."""
        return self.read(rows, np.zeros((1, len(rows)), int))[0]

    def whole(self, chunk: Chunk, view: int) -> Tensor:
        """[images, T, D]"""
        tokens = torch.empty(chunk.stop - chunk.start, *self.token_shape, dtype=DTYPE)
        _fill(tokens.numpy(), chunk.name(view), 0)
        return tokens


def _fill(target: np.ndarray, path: str, offset: int) -> None:
    """It takes a string, since making a Path for every image of every step is slow."""
    with suppress(FileNotFoundError), io.BufferedReader(io.FileIO(path), 1) as file:
        file.seek(offset)
        if file.readinto(target.data) == target.nbytes:
            return
    raise TransientError(
        f"{path} has left the cache, or been cut short, while this job needed it. "
        "Run the same command again: it builds what is missing, and goes on."
    )
