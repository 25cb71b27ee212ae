"""A run's embeddings as one NumPy archive, written without holding them all in memory."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np

from newkind.core.atomic import replacing
from newkind.core.errors import UserError
from newkind.runs.assignments import assign, open_run
from newkind.runs.results import Results

FORMAT_VERSION = 1


def write_embeddings(run: Path, out: Path) -> tuple[int, int]:
    """Write the pile's embeddings in the order of assignments.csv, and the labelled images'.

    Returns:
        The numbers of unlabelled and of labelled images.
    """
    if out.suffix.lower() != ".npz":
        raise UserError(f"The embeddings are a NumPy archive. End --out in .npz, not {out.name!r}.")
    results, card = open_run(run)
    pile = sorted(assign(results, card))
    labelled = sorted(
        (path, int(image["row"]), card.clusters[image["label"]].label)
        for block in results.blocks()
        for path, image in zip(block.paths, block.images, strict=True)
        if image["label"] >= 0
    )
    texts = {
        "paths": [image.path for image in pile],
        "labels": [image.label for image in pile],
        "labelled_paths": [path for path, _, _ in labelled],
        "labelled_labels": [label for _, _, label in labelled],
    }
    rows = [image.row for image in pile] + [row for _, row, _ in labelled]
    with (
        replacing(out) as aside,
        zipfile.ZipFile(aside, "w") as archive,
        tempfile.TemporaryFile(dir=out.parent) as scratch,
    ):
        shape = (len(rows), results.prototypes.shape[1])
        embeddings = np.memmap(scratch, np.float32, "w+", shape=shape)
        _gather(results, np.array(rows), embeddings)
        _add(archive, "format_version", np.array(FORMAT_VERSION))
        _add(archive, "embeddings", embeddings[: len(pile)])
        _add(archive, "clusters", np.array([image.cluster for image in pile], np.int64))
        _add(archive, "labelled_embeddings", embeddings[len(pile) :])
        for name, values in texts.items():
            _add(archive, name, np.array(values, np.str_))
    return len(pile), len(labelled)


def _gather(results: Results, rows: np.ndarray, into: np.ndarray) -> None:
    """Set `into[n]` to the embedding of the shards' row `rows[n]`."""
    order = np.argsort(rows)
    for block in results.blocks():
        into[order[np.searchsorted(rows, block.images["row"], sorter=order)]] = block.embeddings


def _add(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array(file, array, allow_pickle=False)  # in chunks of 16 MiB
