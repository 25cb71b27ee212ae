"""Which images a rank owns, and which of them make up its share of each step's batch.

Everything is a function of the seed, the step and the number of ranks, so a resumed run needs
no saved position.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from newkind.core.errors import UserError
from newkind.runs.training_set import TrainingSet

WINDOW_SHARDS = 8  # a pool's images are mixed within this many shards, so few are open at a time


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
        self.rows, self._labels = rows, labels
        labelled, unlabelled = rows[labels >= 0], rows[labels < 0]
        share = max(min(batch_size // 2, len(labelled)), batch_size - len(unlabelled))
        self._pools = [
            _Pool(pool, count, shard_starts, [*seed, index])
            for index, (pool, count) in enumerate(
                [(labelled, share), (unlabelled, batch_size - share)]
            )
            if count
        ]
        self._weights = np.concatenate(
            [np.full(pool.share, len(pool.rows) / pool.share, np.float32) for pool in self._pools]
        )

    def draw(self, step: int) -> Draw:
        rows = np.concatenate([pool.draw(step) for pool in self._pools])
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


class _Pool:
    """Goes through its rows again and again, in a new order each time.

    A pass leaves out the few rows that do not fill a share, so no batch has an image twice.
    """

    def __init__(
        self, rows: np.ndarray, share: int, shard_starts: Sequence[int], seed: list[int]
    ) -> None:
        self.rows, self.share, self._seed = rows, share, seed
        _, self._shard = np.unique(
            np.searchsorted(shard_starts, rows, "right"), return_inverse=True
        )
        self._pass, self._order = -1, rows

    def draw(self, step: int) -> np.ndarray:
        number, place = divmod(step, len(self.rows) // self.share)
        if number != self._pass:
            random = np.random.default_rng([*self._seed, number])
            window = random.permutation(self._shard.max() + 1)[self._shard] // WINDOW_SHARDS
            order = np.argsort(window + random.random(len(self.rows)), kind="stable")
            self._pass, self._order = number, self.rows[order]
        return self._order[place * self.share : (place + 1) * self.share]
