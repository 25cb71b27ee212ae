"""DeGCD's banks M and P (Eq. 6-9): a row an image, kept by the rank that owns the image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from newkind.kernels import top_k
from newkind.trainer.runtime.distributed import World

# The most rows of a rank that a step searches, so that an epoch's cost is not quadratic.
CPU_ROWS, GPU_ROWS = 2**15, 2**19
ROWS_A_CLASS = 64  # but never fewer than these, or a query's own class might not be among them


class Banks:
    """One rank's shard. Only candidates and sums of rows travel, however large it is."""

    def __init__(
        self,
        ids: Tensor,
        width: int,
        classes: int,
        *,
        momentum: float,
        world: World,
        groups: Tensor | None = None,
        plain_momentum: bool = False,
    ) -> None:
        """ids: [n], ascending: the images that this rank owns; groups: [n], if they have any."""
        self._groups = ids if groups is None else groups
        self.ids = ids
        self._momentum = momentum
        self._plain_momentum = plain_momentum
        self._world = world
        # M is kept as direction and length, so that searching it is a plain dot product.
        self.directions = torch.zeros(len(ids), width, device=ids.device)
        self.lengths = torch.zeros(len(ids), device=ids.device)
        self.predictions = torch.zeros(len(ids), classes, device=ids.device)
        self.writes = torch.zeros(len(ids), device=ids.device)  # by training, not by `fill`
        # Tensor cores want 16 bits, in which a step of 1% would be rounded away; hence a copy.
        self._searched = self.directions.half() if ids.is_cuda else self.directions
        most = max(GPU_ROWS if ids.is_cuda else CPU_ROWS, ROWS_A_CLASS * classes)
        self._stride = max(1, -(-len(ids) // most))
        self._part = slice(0, None, self._stride)

    def turn_to(self, step: int) -> None:
        """In a large bank, each step searches every n-th row, and n steps search them all."""
        self._part = slice(step % self._stride, None, self._stride)

    def fill(self, ids: Tensor, embeddings: Tensor, predictions: Tensor) -> None:
        """Set rows of this rank's own images: [b], [b, D] and [b, K]."""
        rows = {
            "directions": F.normalize(embeddings, dim=-1),
            "lengths": embeddings.norm(dim=-1),
            "predictions": predictions,
        }
        self.load(ids, rows)

    def write(self, ids: Tensor, embeddings: Tensor, predictions: Tensor) -> None:
        """Average a step's values into those rows.

        A row is written about once an epoch, so a plain momentum of 0.99 would keep the untrained
        model's fill for most of a run. The average is corrected for that bias, as Adam's is:
        the first write replaces the fill.
        """
        slots = torch.searchsorted(self.ids, ids)
        self.writes[slots] += 1
        rate = torch.full_like(self.writes[slots, None], 1 - self._momentum)
        if not self._plain_momentum:
            rate /= 1 - self._momentum ** self.writes[slots, None]
        stored = self.directions[slots] * self.lengths[slots, None]
        self.fill(
            ids, stored.lerp(embeddings, rate), self.predictions[slots].lerp(predictions, rate)
        )

    def nearest(self, queries: Tensor, exclude: Tensor, k: int) -> Tensor:
        """The ids of the k nearest images on any rank, [Q, k]; -1 where there are too few.

        Every rank passes the same queries, [Q, D], and for each the group to `exclude`.
        """
        rows, groups = self._searched[self._part], self._groups[self._part]
        scores, slots = top_k(queries, rows, k, ids=groups, exclude=exclude)
        ids = torch.where(slots >= 0, self.ids[self._part][slots], -1)
        if self._world.size == 1:
            return ids
        scores = self._world.all_gather(scores).transpose(0, 1).flatten(1)  # [Q, ranks k]
        ids = self._world.all_gather(ids).transpose(0, 1).flatten(1)
        ids, by_id = ids.sort(dim=1, stable=True)  # so that a tie goes to the lower id, as on one
        best = scores.gather(1, by_id).argsort(dim=1, descending=True, stable=True)[:, :k]
        return ids.gather(1, best)

    def mean_prediction(self, ids: Tensor) -> Tensor:
        """The mean of P over each list of images: [Q, k] -> [Q, K]."""
        slots = torch.searchsorted(self.ids, ids).clamp_max(len(self.ids) - 1)
        owned = (self.ids[slots] == ids)[..., None]
        total = self._world.all_reduce((self.predictions[slots] * owned).sum(dim=1))
        return total / (ids >= 0).sum(dim=1, keepdim=True).clamp_min(1)

    def state(self) -> dict[str, Tensor]:
        names = ("directions", "lengths", "predictions", "writes")
        return {name: getattr(self, name) for name in names}

    def load(self, ids: Tensor, rows: dict[str, Tensor]) -> None:
        """Set rows of the tensors in `state`, for images that this rank owns."""
        slots = torch.searchsorted(self.ids, ids)
        for name, values in rows.items():
            getattr(self, name)[slots] = values
        if self._searched is not self.directions:
            self._searched[slots] = self.directions[slots].half()
