"""The two ways for images to reach the tail: streamed through the frozen blocks, or cached."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from newkind.core.errors import UserError
from newkind.core.progress import progress
from newkind.trainer.data.cache import DTYPE, CacheReader, ViewCache
from newkind.trainer.data.encoder import Encoder, blocks
from newkind.trainer.data.prefetch import prefetched
from newkind.trainer.data.sampler import Sampler
from newkind.trainer.data.views import Views
from newkind.trainer.runtime.distributed import World

GPU_SHARE = 0.6  # of a GPU's free memory, which the cache may fill


@dataclass(frozen=True)
class Batch:
    """One rank's share of a step."""

    tokens: Tensor  # [2, b, T, D], valid until the next batch
    ids: Tensor  # [b]
    labels: Tensor  # [b], -1 where unknown
    weights: Tensor  # [b], the inverse of each image's chance to be drawn


class Feed(ABC):
    """One rank's images as tokens."""

    views = 0  # cached for each image

    def __init__(self, encoder: Encoder, sampler: Sampler, seed: int) -> None:
        self.encoder, self.sampler, self.seed, self.rows = encoder, sampler, seed, sampler.rows

    def unprepared(self) -> tuple[int, int]:
        """The views that `prepare` has yet to compute, and their bytes."""
        return 0, 0

    def prepare(self, world: World) -> None:  # noqa: B027
        """Do the long work that comes before the first batch, all ranks together."""

    def batches(self, steps: range) -> Iterator[Batch]:
        for step, tokens in zip(steps, self.pairs(steps), strict=True):
            draw = self.sampler.draw(step)
            arrays = (draw.rows, draw.labels, draw.weights)
            yield Batch(tokens, *(to_device(array, self.encoder.device) for array in arrays))

    @abstractmethod
    def pairs(self, steps: range) -> Iterator[Tensor]:
        """For each step, two views of the sampler's draw: [2, b, T, D]."""

    @abstractmethod
    def centre_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        """The rows' centre crops, in blocks of [n, T, D]."""


class StreamingFeed(Feed):
    """Fresh augmentations at every step: the exact method."""

    def pairs(self, steps: range) -> Iterator[Tensor]:
        encoder = self.encoder
        prepare = partial(_fresh_pairs, encoder.views, self.sampler, self.seed)
        for images in prefetched(prepare, steps, workers=encoder.workers, device=encoder.device):
            yield encoder.encode(images.flatten(0, 1)).unflatten(0, (2, -1))

    def centre_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        return self.encoder.centre_views(rows)


class CachedFeed(Feed):
    """Two of each image's cached views at every step."""

    def __init__(
        self, encoder: Encoder, sampler: Sampler, seed: int, cache: ViewCache, views: int
    ) -> None:
        super().__init__(encoder, sampler, seed)
        self.cache, self.views, self._reader = cache, views, cache.reader(views)
        self._device, self._workers = encoder.device, encoder.workers
        self._choose = partial(_choose, sampler, views, seed)

    def unprepared(self) -> tuple[int, int]:
        chunks = [chunk for chunk, _ in self.cache.missing(self.views)]
        return sum(c.stop - c.start for c in chunks), sum(map(self.cache.bytes, chunks))

    def prepare(self, world: World) -> None:
        if problem := self.cache.lack_of_room(self.views, world):
            raise UserError(
                f"{problem}. Free some space (`newkind cache --clear`), point data.cache at a "
                "larger disk, or set data.cached_views to 0 to stream."
            )
        missing = self.cache.missing(self.views)
        if world.any(bool(missing))[0]:
            with progress("Caching views", self.unprepared()[0]) as task:
                for images in world.in_lockstep(self.cache.build(missing)):
                    task.advance(images)

    def pairs(self, steps: range) -> Iterator[Tensor]:
        if self._device.type == "cpu":
            return self._from_maps(steps)
        size = sum(tokens.nbytes for views in self._reader.maps for tokens in views)
        if size < GPU_SHARE * torch.cuda.mem_get_info(self._device)[0]:
            return self.from_device(steps)
        return self.from_workers(steps)

    def centre_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        for block in blocks(rows):
            yield (
                self._reader.read(block, np.zeros((1, len(block)), int))[0].to(self._device).float()
            )

    def _from_maps(self, steps: range) -> Iterator[Tensor]:
        """Convert straight into one buffer: a new one each step would cost more than the copy."""
        buffer = None
        for step in steps:
            rows, views = self._choose(step)
            if buffer is None:
                buffer = torch.empty(*views.shape, *self._reader.token_shape)
            yield self._reader.read(rows, views, out=buffer)

    def from_workers(self, steps: range) -> Iterator[Tensor]:
        """Read ahead into pinned memory, for a cache that the device cannot hold."""
        prepare = partial(_read, self._reader, self._choose)
        for tokens in prefetched(prepare, steps, workers=self._workers, device=self._device):
            yield tokens.float()

    def from_device(self, steps: range) -> Iterator[Tensor]:
        """Copy the whole cache to the device once; a step then sends only its indices."""
        reader = self._reader
        offsets = np.cumsum([0] + [chunk.stop - chunk.start for chunk in reader.chunks])
        shape = (reader.views, offsets[-1], *reader.token_shape)
        resident = torch.empty(shape, dtype=DTYPE, device=self._device)
        for offset, maps in zip(offsets, reader.maps, strict=False):
            for view, tokens in enumerate(maps):
                resident[view, offset : offset + len(tokens)] = tokens
        for step in steps:
            rows, views = self._choose(step)
            chunks, places = reader.locate(rows)
            flat = to_device(views * offsets[-1] + offsets[chunks] + places, self._device)
            yield resident.flatten(0, 1)[flat].float()


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy a small array without waiting for the device."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _fresh_pairs(views: Views, sampler: Sampler, seed: int, step: int) -> np.ndarray:
    return views.pairs(sampler.draw(step).rows, seed=seed, step=step)


def _choose(sampler: Sampler, views: int, seed: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """A step's rows [b], and two different view numbers for each, [2, b]."""
    rows = sampler.draw(step).rows
    chance = np.array(
        [np.random.PCG64([seed, row, step]).random_raw() for row in rows.tolist()], np.uint64
    )
    first, gap = np.divmod((chance % np.uint64(views * (views - 1))).astype(np.int64), views - 1)
    return rows, np.stack([first, (first + 1 + gap) % views])


def _read(
    reader: CacheReader, choose: Callable[[int], tuple[np.ndarray, np.ndarray]], step: int
) -> Tensor:
    return reader.read(*choose(step))
