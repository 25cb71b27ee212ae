"""AMEND's feature bank: the latest projections. It is small, so every rank keeps all of it."""

import torch
from torch import Tensor

from newkind.kernels import top_k
from newkind.trainer.objective.lookup import QueueNeighbours


class Queue:
    def __init__(self, rows: int, width: int, device: torch.device) -> None:
        self.vectors = torch.zeros(rows, width, device=device)
        self.ids = torch.full((rows,), -1, device=device)  # -1: not filled yet
        self.written = 0

    def write(self, ids: Tensor, vectors: Tensor) -> None:
        """Replace the oldest rows with a view of each image. ids: [B]; vectors: [B, P]."""
        kept = min(len(ids), len(self.ids))
        slots = (self.written + torch.arange(kept, device=ids.device)) % len(self.ids)
        self.ids[slots], self.vectors[slots] = ids[-kept:], vectors[-kept:]
        self.written += kept

    def neighbours(self, queries: Tensor, ids: Tensor, *, n: int, m: int) -> QueueNeighbours:
        """Each view's n nearest rows, [2, B, n, P], and the m nearest of those, [2, B, n m, P].

        No search returns a row of the image that it starts from.
        """
        near = self._nearest(queries.flatten(0, 1), ids.repeat(2), n).flatten()
        if near.is_cuda:  # finding the distinct rows would make the host wait
            further = self._nearest(self.vectors[near], self.ids[near], m)
        else:
            distinct, place = near.unique(return_inverse=True)
            further = self._nearest(self.vectors[distinct], self.ids[distinct], m)[place]
        shape = (*queries.shape[:2], -1, queries.shape[-1])
        return QueueNeighbours(
            self.vectors.index_select(0, near).view(shape),
            self.vectors.index_select(0, further.flatten()).view(shape),
        )

    def _nearest(self, queries: Tensor, exclude: Tensor, k: int) -> Tensor:
        # A NaN query finds nothing, and gets row 0; the finite check then stops the step.
        return top_k(queries, self.vectors, k, ids=self.ids, exclude=exclude)[1].clamp_min(0)
