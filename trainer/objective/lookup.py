"""What a step's loss reads from earlier steps. `trainer/memory/` fills it in."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class QueueNeighbours(NamedTuple):
    """AMEND's positives for two views of B images, as rows of the queue."""

    near: Tensor  # [2, B, n, P] each view's n nearest rows
    expanded: Tensor  # [2, B, n m, P] the m nearest rows of each of those, duplicates kept


@dataclass(frozen=True)
class Lookup:
    batch_mean: Tensor  # [K] this batch's mean prediction, with its gradient
    running_mean: Tensor  # [K] the mean prediction of the latest batches, this one included
    prior: Tensor  # [K] what the mean prediction should be
    queue_neighbours: QueueNeighbours | None  # None while the queue fills
    neighbourhood: Tensor | None  # [2, B, K] the mean prediction of the banks' nearest images
    clusters: Tensor | None  # [B] each image's cluster in CiPR's hierarchy
