"""A run's items, labelled ones included, in the order that numbers them throughout review."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from newkind.core.boxes import Box, item_name, split_name
from newkind.core.errors import UserError
from newkind.core.tables import path_key
from newkind.runs.results import Results


class Items:
    """Each array has an entry an item.

    Attributes:
        given: the prototype of a labelled item's class; -1 in the pile.
        bursts: numbers from 0, equal for the frames of a burst.
        groups: numbers from 0, equal for the items that are assigned as one.
        rounds: the round that the item came with, from 1. `this_round` marks the last one's.
        nearest, closeness: the trained model's nearest prototype, and its score.
    """

    def __init__(self, results: Results) -> None:
        self.paths: list[str] = []
        parts = []
        for block in results.blocks(earlier=True):
            scores = results.scores(block.pooled)
            best = (scores.argmax(axis=1), scores.max(axis=1))
            parts.append((block.images, block.groups, block.pools, *best))
            self.paths += block.paths
        images, groups, pools, nearest, closeness = map(np.concatenate, zip(*parts, strict=True))
        self.rows = images["row"]
        self.digests = images["digest"]
        self.given = images["label"]
        self.held_out = images["held_out"]
        self.in_pile = self.given < 0
        self.nearest = nearest
        self.closeness = closeness
        self.bursts = np.unique(groups, return_inverse=True)[1]
        self.groups = np.arange(len(groups))
        if results.summary.pooled:
            self.groups = np.unique(pools, return_inverse=True)[1]
        self.labelled_prototypes = set(self.given[~self.in_pile].tolist())
        self.rounds = results.round_of(self.rows)
        self.this_round = self.rounds == len(results.summary.earlier) + 1
        self._by_row = np.argsort(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def at_rows(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """The items of these rows of the shards, or -1."""
        found = self._by_row[np.searchsorted(self.rows, rows, sorter=self._by_row) % len(self)]
        return np.where(self.rows[found] == rows, found, -1)

    def recognise(self, rows: Sequence[int], digests: Sequence[int]) -> np.ndarray:
        """Like `at_rows`, but an image that is now in another row is known by its bytes."""
        found = self.at_rows(np.array(rows, np.int64))
        moved = (found < 0) | (self.digests[found] != np.array(digests, np.uint64))
        for at in np.flatnonzero(moved).tolist():
            found[at] = self._by_digest.get(digests[at], -1)
        return found

    def find(
        self, path: str, box: Box | None = None, fits: Callable[[int], bool] | None = None
    ) -> int:
        """The item at a path. Of several: the latest round's, and there the pile's.

        Args:
            fits: says of a digest whether it is the wanted item's. Such an item comes first.
        """
        name = item_name(path, box)
        found = self._by_path.get(name) or self._by_key.get(path_key(name))
        if found:
            fitting = [item for item in found if fits is not None and fits(int(self.digests[item]))]
            return (fitting or found)[0]
        if box is None and any(split_name(other)[0] == path for other in self.paths):
            raise UserError(f"{path!r} has boxes. Say which, with x, y, width and height.")
        raise UserError(f"This run has no image {name[:200]!r}. Give paths as in assignments.csv.")

    @cached_property
    def is_typical(self) -> np.ndarray:
        """Items of the pile, but not the quarter of each cluster furthest from its prototype."""
        typical = np.zeros(len(self), bool)
        for members in self.members:
            typical[members[: len(members) - len(members) // 4]] = True
        return typical

    @cached_property
    def members(self) -> list[np.ndarray]:
        """For each prototype that has any, its items in the pile, the closest first."""
        order = np.lexsort((-self.closeness, self.nearest))
        order = order[self.in_pile[order]]
        parts = np.split(order, np.flatnonzero(np.diff(self.nearest[order])) + 1)
        return [part for part in parts if len(part)]

    @cached_property
    def _by_path(self) -> dict[str, list[int]]:
        by_path: dict[str, list[int]] = {}
        for item in np.lexsort((~self.in_pile, -self.rounds)).tolist():
            by_path.setdefault(self.paths[item], []).append(item)
        return by_path

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        return {path_key(path): items for path, items in self._by_path.items()}

    @cached_property
    def _by_digest(self) -> dict[int, int]:
        return {digest: item for item, digest in enumerate(self.digests.tolist())}
