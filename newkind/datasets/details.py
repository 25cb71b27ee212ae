"""What is known about each row besides its pixels and label. Loaded only by those who ask."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from newkind.core import storage
from newkind.core.parallel import ordered_map
from newkind.datasets import traits
from newkind.datasets.dataset import Dataset
from newkind.datasets.shard_index import ShardDetails


@dataclass(frozen=True)
class Details:
    """An entry a row. Shards of format 1 have the neutral value everywhere."""

    groups: np.ndarray  # int32: equal for equal values of a `group` column; -1 for none
    times: np.ndarray  # float64: EXIF capture time, in seconds on the camera's clock; NaN for none
    cameras: np.ndarray  # int32: equal for equal make, model and serial number; -1 for none
    hashes: np.ndarray  # uint64: near-identical pictures differ in few bits; 0 for none, or blank
    blank: np.ndarray  # bool: one colour all over
    half_missing: np.ndarray  # bool: one flat colour over a third or more, from one edge
    boxes: np.ndarray  # int32 [N, 4]: x, y, width, height in the upright image; -1 for a whole one


def read_details(dataset: Dataset) -> Details:
    location = dataset.location
    parts = list(
        ordered_map(
            lambda entry: ShardDetails.load(location, entry),
            dataset.manifest.shards,
            storage.threads_for(location),
        )
    )

    def column(name: str) -> np.ndarray:
        return np.concatenate([part.rows[name] for part in parts])

    return Details(
        groups=_codes(part.groups.all() for part in parts),
        times=column("time"),
        cameras=_codes(part.cameras.all() for part in parts),
        hashes=column("hash"),
        blank=column("flags") & traits.BLANK > 0,
        half_missing=column("flags") & traits.HALF_MISSING > 0,
        boxes=column("box"),
    )


def _codes(shards: Iterable[list[str]]) -> np.ndarray:
    """Numbers from 0, in order of first appearance; -1 for the empty string."""
    codes = {"": -1}
    numbered = (codes.setdefault(name, len(codes) - 1) for names in shards for name in names)
    return np.fromiter(numbered, np.int32)
