"""The embedding by which each item of a group is assigned: the mean over its group."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from newkind.features.vectors import sums, unit
from newkind.runs.arrays import save_array


def write_pooled(
    stems: list[Path], frames: list[np.ndarray], scores: Callable[[np.ndarray], np.ndarray]
) -> None:
    """A group's images may lie in any part. Only groups of several are summed."""
    groups = [np.load(f"{stem}.groups.npy") for stem in stems]
    names, sizes = np.unique(np.concatenate(groups), return_counts=True)
    names = names[sizes > 1]
    totals = np.zeros((len(names), np.load(f"{stems[0]}.embeddings.npy", "r").shape[1]), np.float32)
    for stem, own in zip(stems, groups, strict=True):
        shared, embeddings = np.isin(own, names), np.load(f"{stem}.embeddings.npy", mmap_mode="r")
        totals += sums(embeddings[shared], np.searchsorted(names, own[shared]), len(names))
    means = unit(totals)
    for stem, own in zip(stems, groups, strict=True):
        shared, pooled = np.isin(own, names), np.load(f"{stem}.embeddings.npy")
        pooled[shared] = means[np.searchsorted(names, own[shared])]
        save_array(Path(f"{stem}.pooled.npy"), pooled)
