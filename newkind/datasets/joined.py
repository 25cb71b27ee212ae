"""Several packed data sets read as one, for a round that needs images of earlier rounds."""

from collections.abc import Sequence

import numpy as np

from newkind.datasets.dataset import Dataset


class Joined:
    """The first data set keeps its row numbers; the others follow it."""

    def __init__(self, parts: Sequence[Dataset]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0] + [len(part) for part in parts[:-1]])
        self.location = " and ".join(part.location for part in parts)
        self.digests = np.concatenate([part.digests for part in parts])
        self.shards = [
            shard._replace(start=shard.start + start, stop=shard.stop + start)
            for part, start in zip(parts, self._starts.tolist(), strict=True)
            for shard in part.shards
        ]

    def read(self, row: int) -> bytes:
        part, row = self.locate(row)
        return part.read(row)

    def path(self, row: int) -> str:
        part, row = self.locate(row)
        return part.path(row)

    def locate(self, row: int) -> tuple[Dataset, int]:
        """The data set that holds a row, and its number there."""
        index = int(np.searchsorted(self._starts, row, "right")) - 1
        return self._parts[index], row - int(self._starts[index])


Images = Dataset | Joined
