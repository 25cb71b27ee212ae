"""Groups: images that are one piece of evidence, such as a burst or the copies of a photo."""

from pathlib import PurePosixPath
from typing import Literal

import numpy as np

from newkind.core.errors import UserError
from newkind.core.images import Preprocessing
from newkind.datasets.dataset import Dataset
from newkind.datasets.details import read_details
from newkind.features.neighbours import knn_within
from newkind.features.vectors import unit

Source = Literal["column", "folders", "times", "copies", "none"]

BURST_SECONDS = 2  # between one frame and the next
LONGEST_BURST = 50  # frames; a larger folder is a camera's or a month's
CHECKED_GROUPS, CHECKED_FRAMES, THUMBNAIL = 50, 4, 12

DESCRIPTIONS: dict[Source, str] = {
    "column": "from the `group` column",
    "folders": "a folder each",
    "times": f"taken within {BURST_SECONDS} s of each other",
    "copies": "of near-identical images",
}


def find_groups(dataset: Dataset, source: Source) -> np.ndarray:
    """[N] each image's group, named by its first row."""
    if source == "none":
        return np.arange(len(dataset))
    keys = _KEYS[source](dataset)
    if source in ("column", "times") and (keys < 0).all():
        lacking = "a table with a `group` column" if source == "column" else "EXIF capture times"
        raise UserError(
            f"data.groups is {source!r}, but {dataset.location} was not packed from {lacking}. "
            "Pack the images again, or choose another source of groups."
        )
    return _first_rows(keys)


def guess_source(dataset: Dataset) -> Source:
    """A column is taken at its word. Folders and times count only if they look like bursts."""
    details = read_details(dataset)
    if (details.groups >= 0).any():
        return "column"
    if (details.boxes < 0).all():  # the boxes of a frame share its folder and its time
        for source in ("folders", "times"):
            if _look_like_bursts(dataset, _first_rows(_KEYS[source](dataset))):
                return source
    return "copies"


def _look_like_bursts(dataset: Dataset, groups: np.ndarray) -> bool:
    """Whether the pile's groups are small, and most frames look most like one of their own."""
    pile = np.flatnonzero(dataset.labels < 0)
    names, sizes = np.unique(groups[pile], return_counts=True)
    small = sizes[sizes <= LONGEST_BURST]
    several = names[sizes > 1][:CHECKED_GROUPS]  # packing has shuffled them
    if len(several) < CHECKED_GROUPS // 5 or 2 * small.sum() < len(pile):
        return False
    rows = np.concatenate([pile[groups[pile] == name][:CHECKED_FRAMES] for name in several])
    shrink = Preprocessing(size=THUMBNAIL, levels=dataset.manifest.levels).prepare
    pixels = np.stack(
        [shrink(dataset.read(row), allow_partial=True).ravel() for row in rows.tolist()]
    )
    points = unit(pixels - pixels.mean(axis=0))
    closest = rows[knn_within(points, 1).indices[:, 0]]
    return bool((groups[closest] == groups[rows]).mean() > 0.5)


def _folders(dataset: Dataset) -> np.ndarray:
    """A class's own folder is no group."""
    codes: dict[tuple[int, PurePosixPath], int] = {}
    keys = np.full(len(dataset), -1)
    for row, label in enumerate(dataset.labels.tolist()):
        folder = PurePosixPath(dataset.path(row)).parent
        if folder.name and (label < 0 or folder.name != dataset.classes[label]):
            keys[row] = codes.setdefault((label, folder), len(codes))
    return keys


def _times(dataset: Dataset) -> np.ndarray:
    """Runs of frames from one camera, in one folder, with no pause between."""
    details, folders = read_details(dataset), _folders(dataset)
    order = np.lexsort((details.times, details.cameras, folders))
    follows = np.diff(details.times[order]) <= BURST_SECONDS
    follows &= (np.diff(details.cameras[order]) == 0) & (np.diff(folders[order]) == 0)
    keys = np.empty(len(dataset), int)
    keys[order] = np.concatenate([[0], np.cumsum(~follows)])
    # A clock that was never set gives every photo the same time.
    return np.where(np.isnan(details.times) | (np.bincount(keys)[keys] > LONGEST_BURST), -1, keys)


def _copies(dataset: Dataset) -> np.ndarray:
    return read_details(dataset).copies


def _first_rows(keys: np.ndarray) -> np.ndarray:
    """A key of -1 leaves its row alone."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(keys < 0, np.arange(len(keys)), first[inverse])


_KEYS = {
    "column": lambda dataset: read_details(dataset).groups,
    "folders": _folders,
    "times": _times,
    "copies": _copies,
}
