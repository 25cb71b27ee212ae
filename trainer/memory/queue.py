"""AMEND's feature bank: the latest projections. It is small, so every rank keeps all of it."""

import torch
from torch import Tensor

from newkind.kernels import top_k
from newkind.trainer.objective.lookup import QueueNeighbours

MOST_PAIRED_ROWS = 4096  # their similarities take 64 MB


class FeatureQueue:
    def __init__(self, rows: int, width: int, device: torch.device) -> None:
        self.vectors = torch.zeros(rows, width, device=device)
        self.ids = torch.full((rows,), -1, device=device)  # -1: not filled yet
        self.written = 0
        # A step looks up the neighbours of about half of the rows, but changes only a few rows.
        # So a CPU keeps the similarity of every pair, [rows, rows], and updates those few.
        self._pairs: Tensor | None = None
        if not self.vectors.is_cuda and rows <= MOST_PAIRED_ROWS:
            self._pairs = torch.full((rows, rows), -torch.inf, device=device)

    def write(self, ids: Tensor, vectors: Tensor) -> None:
        """Replace the oldest rows with a view of each image. ids: [B]; vectors: [B, P]."""
        kept = min(len(ids), len(self.ids))
        slots = (self.written + torch.arange(kept, device=ids.device)) % len(self.ids)
        self.ids[slots] = ids[-kept:]
        self.vectors[slots] = vectors[-kept:]
        self.written += kept
        self._update_pairs(slots)

    def load(self, ids: Tensor, vectors: Tensor, written: int) -> None:
        """Set all rows, as a checkpoint has them."""
        self.ids.copy_(ids)
        self.vectors.copy_(vectors)
        self.written = written
        self._update_pairs(torch.arange(len(ids)))

    def neighbours(self, queries: Tensor, ids: Tensor, *, n: int, m: int) -> QueueNeighbours:
        """Each view's n nearest rows, and the m nearest of those. queries: [2, B, P]; ids: [B].

        No search returns a row of the image that it starts from.
        """
        near = self._nearest(queries.flatten(0, 1), ids.repeat(2), n).flatten()
        if self._pairs is None:
            expanded = self._nearest(self.vectors[near], self.ids[near], m)
        else:
            distinct, place = near.unique(return_inverse=True)
            expanded = self._pairs.index_select(0, distinct).topk(m).indices[place]
        shape = (*queries.shape[:2], -1, queries.shape[-1])
        return QueueNeighbours(
            self.vectors.index_select(0, near).view(shape),
            self.vectors.index_select(0, expanded.flatten()).view(shape),
        )

    def _nearest(self, queries: Tensor, exclude: Tensor, k: int) -> Tensor:
        # A NaN query finds nothing, and gets row 0; the finite check then stops the step.
        return top_k(queries, self.vectors, k, ids=self.ids, exclude=exclude)[1].clamp_min(0)

    def _update_pairs(self, slots: Tensor) -> None:
        if self._pairs is None:
            return
        # A float32 product's last bit depends on the matrices' shapes. A resumed run computes all
        # pairs at once and must find the same neighbours, so the sums are in float64.
        vectors = self.vectors.double()
        similarities = (vectors[slots] @ vectors.T).float()
        own_ids = self.ids[slots, None]
        is_excluded = (own_ids == self.ids) | (own_ids < 0) | (self.ids < 0)
        similarities.masked_fill_(is_excluded, -torch.inf)
        self._pairs.index_copy_(0, slots, similarities)
        self._pairs.index_copy_(1, slots, similarities.T)
