"""Pooling: the frames of a burst are assigned as one, by their mean embedding.

A pool is a group less the members that may show something else: the boxes that share a frame, and
any member that clearly differs from the rest.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from newkind.features.bursts import clearly_differs, shares_frame
from newkind.features.vectors import Floats, Indices, Points, sums
from newkind.runs.arrays import save_array


def write_pooled(
    stems: list[Path], frames: list[Indices], scores: Callable[[Points], Floats]
) -> None:
    """Write each part's pools and their mean embeddings. A group may lie in several parts.

    Args:
        frames: for each part, [n] equal for the boxes of one image file, and otherwise -1.
    """
    parts = [_Part(stem) for stem in stems]
    shared = shares_frame(np.concatenate(frames))
    ends = np.cumsum([len(part.rows) for part in parts])
    for part, shared_in_part in zip(parts, np.split(shared, ends[:-1]), strict=True):
        part.pooled &= ~shared_in_part

    totals = _Totals(parts)
    for part in parts:
        members = np.flatnonzero(totals.has(part))
        own = part.embeddings[members]
        total, size = totals.of(part.groups[members])
        others = (total - own) / (size - 1)
        part.pooled[members] = ~clearly_differs(own, others, scores)

    totals = _Totals(parts)
    for part in parts:
        members = totals.has(part)
        total, size = totals.of(part.groups[members])
        pooled = np.array(part.embeddings)
        pooled[members] = total / size
        save_array(Path(f"{part.stem}.pooled.npy"), pooled)
        # Groups are named by a row, so a negative number is free for an item on its own.
        save_array(Path(f"{part.stem}.pools.npy"), np.where(members, part.groups, -1 - part.rows))


class _Part:
    def __init__(self, stem: Path) -> None:
        self.stem = stem
        self.rows = np.load(f"{stem}.images.npy")["row"]
        self.groups = np.load(f"{stem}.groups.npy")
        self.embeddings = np.load(f"{stem}.embeddings.npy", mmap_mode="r")
        self.pooled = np.ones(len(self.rows), bool)  # whether an item may join its group's pool


class _Totals:
    """The sum of the embeddings in each pool of two or more."""

    def __init__(self, parts: list[_Part]) -> None:
        groups = np.concatenate([part.groups[part.pooled] for part in parts])
        names, sizes = np.unique(groups, return_counts=True)
        self._names = names[sizes > 1]
        self._sizes = sizes[sizes > 1, None].astype(np.float32)
        self._sums = np.zeros((len(self._names), parts[0].embeddings.shape[1]), np.float32)
        for part in parts:
            members = self.has(part)
            places = np.searchsorted(self._names, part.groups[members])
            self._sums += sums(part.embeddings[members], places, len(self._names))

    def has(self, part: _Part) -> np.ndarray:
        return part.pooled & np.isin(part.groups, self._names)

    def of(self, groups: Indices) -> tuple[Floats, Floats]:
        """[n, D] sums and [n, 1] sizes."""
        places = np.searchsorted(self._names, groups)
        return self._sums[places], self._sizes[places]
