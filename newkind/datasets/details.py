"""What is known about each row besides its pixels and label. Loaded only by those who ask."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from newkind.core import storage
from newkind.core.boxes import split_name
from newkind.core.parallel import ordered_map
from newkind.datasets import traits
from newkind.datasets.dataset import Dataset
from newkind.datasets.shard_index import ShardDetails

SAME_COLOUR = 6  # of 255, in each cell of the thumbnail. Saving again as JPEG moves it less


@dataclass(frozen=True)
class Details:
    """An entry a row. Shards of format 1 have the neutral value everywhere."""

    groups: np.ndarray  # int32: equal for equal values of a `group` column; -1 for none
    times: np.ndarray  # float64: EXIF capture time, in seconds on the camera's clock; NaN for none
    cameras: np.ndarray  # int32: equal for equal make, model and serial number; -1 for none
    hashes: np.ndarray  # uint64: similar shapes differ in few bits, whatever their colours; or 0
    copies: np.ndarray  # int64: equal for copies of one picture, though resized or saved again
    frames: np.ndarray  # int32: equal for the boxes of one image; -1 for a whole image
    blank: np.ndarray  # bool: one colour all over
    half_missing: np.ndarray  # bool: one flat colour over a third or more, from one edge
    boxes: np.ndarray  # int32 [N, 4]: x, y, width, height in the upright image; -1 for a whole one


def read_details(dataset: Dataset) -> Details:
    parts = _load(dataset)
    rows = np.concatenate([part.rows for part in parts])
    colours = np.concatenate([part.colours for part in parts])
    has_colours = rows["flags"] & traits.HAS_COLOURS > 0
    return Details(
        groups=_codes(name for part in parts for name in part.groups.all()),
        times=rows["time"],
        cameras=_codes(name for part in parts for name in part.cameras.all()),
        hashes=rows["hash"],
        copies=_copies(dataset.digests, np.where(has_colours, rows["hash"], 0), colours),
        frames=_frames(dataset, is_box=rows["box"][:, 0] >= 0),
        blank=rows["flags"] & traits.BLANK > 0,
        half_missing=rows["flags"] & traits.HALF_MISSING > 0,
        boxes=rows["box"],
    )


def read_columns(dataset: Dataset) -> dict[str, list[str]]:
    """The columns of the user's tables that packing did not use: title -> a cell for each row."""
    columns: dict[str, list[str]] = {}
    texts = (text for part in _load(dataset) for text in part.columns.all())
    for row, text in enumerate(texts):
        for title, cell in json.loads(text or "{}").items():
            if title not in columns:
                columns[title] = [""] * len(dataset)
            columns[title][row] = cell
    return columns


def _load(dataset: Dataset) -> list[ShardDetails]:
    load = partial(ShardDetails.load, dataset.location)
    return list(ordered_map(load, dataset.manifest.shards, storage.threads_for(dataset.location)))


def _copies(digests: np.ndarray, hashes: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Each row's first copy. Copies have equal bytes, or an equal hash and the same colours."""
    keys = np.where(hashes > 0, hashes, digests)
    _, first, inverse, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    copies = first[inverse]
    originals: dict[int, list[int]] = {}  # for each hash, a row for each of its colourings
    for row in np.flatnonzero((counts[inverse] > 1) & (hashes > 0)).tolist():
        earlier = originals.setdefault(inverse[row], [])
        distances = np.abs(colours[earlier].astype(np.int16) - colours[row]).max(axis=1)
        alike = np.flatnonzero(distances <= SAME_COLOUR)
        if len(alike):
            copies[row] = earlier[alike[0]]
        else:
            copies[row] = row
            earlier.append(row)
    return copies


def _frames(dataset: Dataset, is_box: np.ndarray) -> np.ndarray:
    frames = np.full(len(dataset), -1, np.int32)
    rows = np.flatnonzero(is_box).tolist()
    frames[rows] = _codes(split_name(dataset.path(row))[0] for row in rows)
    return frames


def _codes(names: Iterable[str]) -> np.ndarray:
    """Numbers from 0, in order of first appearance; -1 for the empty string."""
    codes = {"": -1}
    return np.fromiter((codes.setdefault(name, len(codes) - 1) for name in names), np.int32)
