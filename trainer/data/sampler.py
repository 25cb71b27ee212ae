"""Which images a rank owns, and which of them make up its share of each step's batch.

Everything is a function of the seed, the step and the number of ranks, so a resumed run needs
no saved position.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from newkind.core.errors import UserError
from newkind.runs.training_set import TrainingSet

WINDOW_SHARDS = 8  # a pool's images are mixed within this many shards, so few are open at a time
SHUFFLE_IMAGES = 1024  # how far from its place in the shards a streamed image may be drawn


def owned_rows(rows: np.ndarray, is_labelled: np.ndarray, rank: int, ranks: int) -> np.ndarray:
    """One run of the labelled and one of the unlabelled rows, ascending.

    The longer runs go to opposite ends, so that totals differ by one image at most.
    """
    labelled = np.array_split(rows[is_labelled], ranks)[rank]
    unlabelled = np.array_split(rows[~is_labelled], ranks)[ranks - 1 - rank]
    return np.sort(np.concatenate([labelled, unlabelled]))


def require_usable_batch(batch_size: int, images: int, ranks: int) -> None:
    if batch_size % ranks:
        raise UserError(
            f"train.batch_size is {batch_size}, which {ranks} ranks cannot share equally. "
            f"Use a multiple of {ranks}, such as {-(-batch_size // ranks) * ranks}, "
            "or a number of ranks that divides it."
        )
    if batch_size < 2 * ranks:
        raise UserError(
            f"train.batch_size is {batch_size}, but each of {ranks} ranks needs a labelled and an "
            f"unlabelled image. Set it to {2 * ranks} or more, or use fewer ranks."
        )
    if batch_size > images:
        raise UserError(
            f"train.batch_size is {batch_size}, but there are only {images} images. "
            f"Set it to {images // ranks * ranks} or less."
        )


@dataclass(frozen=True)
class Draw:
    rows: np.ndarray  # [b]
    labels: np.ndarray  # [b], -1 where unknown
    weights: np.ndarray  # [b] the inverse of each image's chance to be in a batch


class Sampler:
    """Draws half labelled and half unlabelled images, as far as each pool can give them."""

    def __init__(
        self,
        rows: np.ndarray,
        labels: np.ndarray,
        shard_starts: Sequence[int],
        *,
        batch_size: int,
        seed: Sequence[int],
    ) -> None:
        """`rows` and `batch_size` are this rank's; `labels` goes with `rows`."""
        self.rows = rows
        self._labels = labels
        labelled = rows[labels >= 0]
        unlabelled = rows[labels < 0]
        share = max(min(batch_size // 2, len(labelled)), batch_size - len(unlabelled))
        self.pools = []
        if share:
            self.pools.append(Pool(labelled, share, shard_starts, [*seed, 0]))
        if share < batch_size:
            self.pools.append(Pool(unlabelled, batch_size - share, shard_starts, [*seed, 1]))
        self._weights = np.concatenate(
            [np.full(pool.share, len(pool.rows) / pool.share, np.float32) for pool in self.pools]
        )

    def in_sequence(self) -> "Sampler":
        """The same pools, in orders that reading shards from front to back can serve."""
        sampler = copy.copy(self)
        sampler.pools = [
            SequentialPool(p.rows, p.share, p.shard_starts, p.seed) for p in self.pools
        ]
        return sampler

    def draw(self, step: int) -> Draw:
        rows = np.concatenate([pool.draw(step) for pool in self.pools])
        return Draw(rows, self._labels[np.searchsorted(self.rows, rows)], self._weights)


def sampler_for(data: TrainingSet, batch_size: int, seed: int, rank: int, ranks: int) -> Sampler:
    """One rank's sampler, for a batch size over all ranks."""
    rows = owned_rows(data.rows, data.given[data.rows] >= 0, rank, ranks)
    return Sampler(
        rows,
        data.labels[rows],
        [shard.start for shard in data.images.shards],
        batch_size=batch_size // ranks,
        seed=(seed, ranks, rank),
    )


class Pool:
    """Goes through its rows again and again, in a new order each time.

    A pass leaves out the few rows that do not fill a share, so no batch has an image twice.
    """

    def __init__(
        self, rows: np.ndarray, share: int, shard_starts: Sequence[int], seed: list[int]
    ) -> None:
        self.rows = rows
        self.share = share
        self.shard_starts = shard_starts
        self.seed = seed
        counts = np.diff(np.searchsorted(rows, shard_starts), append=len(rows))
        self._counts = counts[counts > 0]  # of each shard that has some of the rows
        self._steps = len(rows) // share  # of a pass
        self.order = lru_cache(2)(self._order)  # the reader may be a pass ahead of the steps

    def draw(self, step: int) -> np.ndarray:
        number, place = divmod(step, self._steps)
        return self.order(number)[place * self.share : (place + 1) * self.share]

    def passes(self, steps: range) -> Iterator[np.ndarray]:
        """The rows of those steps' draws, end to end, a pass at a time."""
        for number, within in itertools.groupby(steps, lambda step: step // self._steps):
            places = [step % self._steps for step in within]
            yield self.order(number)[places[0] * self.share : (places[-1] + 1) * self.share]

    def _order(self, number: int) -> np.ndarray:
        random = np.random.default_rng([*self.seed, number])
        keys = np.repeat(self._windows(random).astype(float), self._counts)
        keys += random.random(len(keys))
        return self.rows[np.argsort(keys, kind="stable")]

    def _windows(self, random: np.random.Generator) -> np.ndarray:
        """For each shard, the number of the window of shards that it is mixed within."""
        return random.permutation(len(self._counts)) // WINDOW_SHARDS


class SequentialPool(Pool):
    """Interleaves a window's shards and shuffles what comes, as a shuffle buffer would.

    The order is known beforehand, so a run resumes at any step with no buffer to save or refill.
    """

    def _order(self, number: int) -> np.ndarray:
        random = np.random.default_rng([*self.seed, number])
        shards = np.split(self.rows, self._counts.cumsum()[:-1])
        windows = self._windows(random)
        order = np.empty_like(self.rows)
        done = 0
        for window in range(windows.max() + 1):
            mixed = [shards[shard] for shard in np.flatnonzero(windows == window)]
            rows = np.concatenate(mixed)
            arrival = np.concatenate([np.arange(len(part)) / len(part) for part in mixed])
            keys = arrival * len(rows) + SHUFFLE_IMAGES * random.random(len(rows))
            order[done : done + len(rows)] = rows[np.argsort(keys, kind="stable")]
            done += len(rows)
        return order
