"""The run's images for a browser. They come from the shards by number, never from a path."""

import io

import numpy as np

from newkind.core.errors import UserError
from newkind.core.images import ImageError, decode
from newkind.core.levels import Levels
from newkind.datasets.dataset import Dataset
from newkind.runs.labels.items import Items

_FIX = "If they have moved, start again with `newkind review RUN --shards SHARDS`."


class Pictures:
    def __init__(self, items: Items, dataset: Dataset | None, levels: Levels | None) -> None:
        self._dataset, self._levels = dataset, levels
        self._rows = np.full(len(items), -1)
        if dataset is not None:  # by digest: the shards may have been packed again since the run
            order = np.argsort(dataset.digests)
            rows = order[np.searchsorted(dataset.digests, items.digests, sorter=order) % len(order)]
            self._rows = np.where(dataset.digests[rows] == items.digests, rows, -1)

    def problem(self) -> str | None:
        """Why pictures will be missing, if they will."""
        if self._dataset is None:
            return f"The shards that hold this run's images cannot be found. {_FIX}"
        if missing := int((self._rows < 0).sum()):
            return f"{missing:,} of this run's images are not in the shards given. {_FIX}"
        try:
            self._dataset.read(int(self._rows[0]))
        except (UserError, OSError) as error:
            return f"{error} {_FIX}"
        return None

    def jpeg(self, item: int, side: int) -> bytes:
        """As the model's decoder sees it, no larger than `side` either way."""
        if self._dataset is None or self._rows[item] < 0:
            raise UserError(f"This image is not in the shards. {_FIX}")
        try:
            image = decode(self._dataset.read(int(self._rows[item])), side, levels=self._levels)
        except ImageError as error:
            raise UserError(f"This image cannot be shown: {error}.") from error
        image.thumbnail((side, side))
        image.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return file.getvalue()
