"""The images of all of a run's rounds, by the rows that its items have."""

from functools import cached_property

import numpy as np

from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.runs.history import find_earlier
from newkind.runs.results import EarlierRound, Results


class RunImages:
    """This round's shards, and after them those of each earlier round. Any of them may be gone."""

    def __init__(self, results: Results, own: Dataset | None) -> None:
        self._results = results
        self.location = results.shards
        earlier = results.summary.earlier
        self._starts = [0, *(each.first_row for each in earlier)]
        self._sizes = [earlier[0].first_row, *(each.images for each in earlier)]
        self._folders = [results.run, *(results.resolve(each.folder) for each in earlier)]
        found = [own, *(_shards_of(results, each) for each in earlier)]
        self._parts = [
            part if part is not None and len(part) == size else None
            for part, size in zip(found, self._sizes, strict=True)
        ]

    def __len__(self) -> int:
        return sum(self._sizes)

    @cached_property
    def digests(self) -> np.ndarray:
        """[N] 0 where the shards are gone."""
        return np.concatenate(
            [
                np.zeros(size, np.uint64) if part is None else part.digests
                for part, size in zip(self._parts, self._sizes, strict=True)
            ]
        )

    @property
    def parts(self) -> list[tuple[int, Dataset]]:
        """The first row and the shards of each round whose shards are there."""
        rounds = zip(self._starts, self._parts, strict=True)
        return [(start, part) for start, part in rounds if part is not None]

    @property
    def missing(self) -> list[str]:
        """The run folders whose shards are gone."""
        rounds = zip(self._folders, self._parts, self._sizes, strict=True)
        return [str(folder) for folder, part, size in rounds if part is None and size]

    def read(self, row: int) -> bytes:
        part, row = self._locate(row)
        return part.read(row)

    def path(self, row: int) -> str:
        if row in self._origins:
            return self._origins[row][0]
        part, row = self._locate(row)
        return part.path(row)

    def source(self, row: int) -> str | None:
        """The original file. For earlier rounds it is known even if their runs are deleted."""
        if row in self._origins:
            return self._origins[row][1]
        part, row = self._locate(row)
        return part.source(row)

    @cached_property
    def _origins(self) -> dict[int, tuple[str, str | None]]:
        return self._results.earlier_origins()

    def _locate(self, row: int) -> tuple[Dataset, int]:
        index = int(np.searchsorted(self._starts, row, "right")) - 1
        part = self._parts[index]
        if part is None:
            raise UserError(
                f"The shards of the run {self._folders[index]} are gone or changed, and this needs "
                "its images. Restore that run. Its decisions are kept in this one."
            )
        return part, row - self._starts[index]


def _shards_of(results: Results, earlier: EarlierRound) -> Dataset | None:
    if not earlier.images:
        return None
    found = find_earlier(results, earlier)
    try:
        return Dataset(found.shards if found else results.resolve(earlier.shards))
    except (UserError, OSError):
        return None
