"""The two ways for images to reach the tail: streamed through the frozen blocks, or cached."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from newkind.core.errors import UserError
from newkind.core.parallel import ordered_map
from newkind.core.progress import progress
from newkind.trainer.data import stream
from newkind.trainer.data.cache import DTYPE, ViewCache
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


class Work(NamedTuple):
    """Views that are yet to be computed and cached."""

    images: int
    bytes: int


class Feed(ABC):
    """One rank's images as tokens."""

    views = 0  # cached for each image

    def __init__(self, encoder: Encoder, sampler: Sampler, seed: int) -> None:
        self.encoder = encoder
        self.sampler = sampler
        self.seed = seed
        self.rows = sampler.rows

    def unprepared(self) -> Work:
        """What `prepare` has yet to do."""
        return Work(0, 0)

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

    def served_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        """`centre_views` in fp32, as the served model computes them."""
        return self.centre_views(rows)


class StreamingFeed(Feed):
    """Fresh augmentations at every step: the exact method."""

    def __init__(self, encoder: Encoder, sampler: Sampler, seed: int) -> None:
        super().__init__(encoder, sampler.in_sequence(), seed)

    def pairs(self, steps: range) -> Iterator[Tensor]:
        encoder = self.encoder
        shares = [
            stream.batches(encoder.views.dataset, pool.passes(steps), pool.share)
            for pool in self.sampler.pools
        ]
        jobs = ((step, list(chain(*parts))) for step, *parts in zip(steps, *shares, strict=True))
        prepare = partial(_fresh_pairs, encoder.views, self.seed)
        for images in prefetched(prepare, jobs, workers=encoder.workers, device=encoder.device):
            yield encoder.encode(images.flatten(0, 1)).unflatten(0, (2, -1))

    def centre_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        return self.encoder.centre_views(rows)

    def served_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        return self.encoder.exact.centre_views(rows)


class CachedFeed(Feed):
    """Two of each image's cached views at every step."""

    def __init__(
        self, encoder: Encoder, sampler: Sampler, seed: int, cache: ViewCache, views: int
    ) -> None:
        super().__init__(encoder, sampler, seed)
        self.cache = cache
        self.views = views
        self._reader = cache.reader(views)
        self._device = encoder.device

    def unprepared(self) -> Work:
        chunks = [chunk for chunk, _ in self.cache.missing(self.views)]
        images = sum(chunk.stop - chunk.start for chunk in chunks)
        return Work(images, sum(map(self.cache.bytes, chunks)))

    def prepare(self, world: World) -> None:
        if problem := self.cache.lack_of_room(self.views, world):
            raise UserError(
                f"{problem}. Free some space (`newkind cache --clear`), point data.cache at a "
                "larger disk, or set data.cached_views to 0 to stream."
            )
        self.cache.hold()
        missing = self.cache.missing(self.views)
        if world.any(bool(missing))[0]:
            with progress("Embedding the images", self.unprepared().images) as task:
                for images in world.in_lockstep(self.cache.build(missing)):
                    task.advance(images)

    def pairs(self, steps: range) -> Iterator[Tensor]:
        if self._device.type == "cpu":
            return self._on_the_cpu(steps)
        size = self.views * sum(map(self.cache.bytes, self.cache.chunks))
        if size < GPU_SHARE * torch.cuda.mem_get_info(self._device)[0]:
            return self.from_device(steps)
        return self.from_workers(steps)

    def centre_views(self, rows: np.ndarray) -> Iterator[Tensor]:
        for block in blocks(rows):
            yield self._reader.centre(block).to(self._device).float()

    def _on_the_cpu(self, steps: range) -> Iterator[Tensor]:
        """The same two buffers every step: new ones would cost more than the copy."""
        stored = converted = None
        for rows, views in map(self._choose, steps):
            stored = self._reader.read(rows, views, out=stored)
            converted = stored.float() if converted is None else converted.copy_(stored)
            yield converted

    def from_workers(self, steps: range) -> Iterator[Tensor]:
        """Threads read ahead into pinned memory, for a cache that the device cannot hold."""
        reader = self._reader
        pinned = self._device.type == "cuda"

        def read(choice: tuple[np.ndarray, np.ndarray]) -> Tensor:
            shape = (*choice[1].shape, *reader.token_shape)
            return reader.read(*choice, out=torch.empty(shape, dtype=DTYPE, pin_memory=pinned))

        for tokens in ordered_map(read, map(self._choose, steps), self.encoder.workers):
            yield tokens.to(self._device, non_blocking=True).float()

    def from_device(self, steps: range) -> Iterator[Tensor]:
        """Copy the whole cache to the device once; a step then sends only its indices."""
        reader = self._reader
        offsets = np.cumsum([0] + [chunk.stop - chunk.start for chunk in reader.chunks])
        shape = (reader.views, offsets[-1], *reader.token_shape)
        resident = torch.empty(shape, dtype=DTYPE, device=self._device)
        for chunk, (start, stop) in zip(reader.chunks, pairwise(offsets), strict=True):
            for view in range(reader.views):
                resident[view, start:stop] = reader.whole(chunk, view)
        for step in steps:
            rows, views = self._choose(step)
            chunks, places = reader.locate(rows)
            flat = to_device(views * offsets[-1] + offsets[chunks] + places, self._device)
            yield resident.flatten(0, 1)[flat].float()

    def _choose(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """A step's rows [b], and two different view numbers for each, [2, b]."""
        rows = self.sampler.draw(step).rows
        views = self.views
        raw = [np.random.PCG64([self.seed, row, step]).random_raw() for row in rows.tolist()]
        chance = np.array(raw, np.uint64) % np.uint64(views * (views - 1))
        first, gap = np.divmod(chance.astype(np.int64), views - 1)
        return rows, np.stack([first, (first + 1 + gap) % views])


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy a small array without waiting for the device."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _fresh_pairs(views: Views, seed: int, job: tuple[int, list[stream.ImageFile]]) -> np.ndarray:
    step, samples = job
    return views.pairs(samples, seed=seed, step=step)
