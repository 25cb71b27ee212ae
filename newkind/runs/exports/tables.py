"""A run's items as columns: in Python, as Parquet, and as a NumPy archive."""

import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from newkind.core.boxes import Box, split_name
from newkind.core.errors import UserError
from newkind.features.vectors import Points
from newkind.runs.exports.selection import SelectedItem
from newkind.runs.results import BLOCK_ROWS, Results
from newkind.runs.run import Run
from newkind.runs.sharing import SharedNames

FORMAT_VERSION = 1  # of the Parquet file and of the NumPy archive
_VERSION_KEY = "newkind.format_version"
_FIELDS = ("cluster", "label", "status", "confidence", "source")
_NO_BOX = (-1, -1, -1, -1)

Columns = dict[str, list[Any]]
EmbeddingsOf = Callable[[Sequence[SelectedItem]], Points]


def columns_of(items: Sequence[SelectedItem], name_of: Callable[[str], str] = str) -> Columns:
    """Those of `assignments.csv`. The four of a box hold None for a whole image."""
    names = [split_name(name_of(item.assignment.path)) for item in items]
    return {
        "path": [path for path, _ in names],
        **{field: [getattr(item.assignment, field) for item in items] for field in _FIELDS},
        **{field: [box and getattr(box, field) for _, box in names] for field in Box._fields},
        "unfamiliar": [item.assignment.unfamiliar for item in items],
    }


def is_our_parquet(file: Path) -> bool:
    metadata = import_pyarrow().parquet.read_schema(file).metadata or {}
    # pandas drops these keys, so a table that a person has edited and saved does not count.
    return _VERSION_KEY.encode() in metadata


def save_parquet(run: Run, items: Sequence[SelectedItem], file: Path) -> None:
    pa = import_pyarrow()
    width = run.results.prototypes.shape[1]
    types = {
        "path": pa.string(),
        "cluster": pa.int32(),
        "label": pa.string(),
        "status": pa.string(),
        "confidence": pa.float32(),
        "source": pa.string(),
        **dict.fromkeys(Box._fields, pa.int32()),
        "labelled": pa.bool_(),
        "embedding": pa.list_(pa.float32(), width),
        "round": pa.int32(),
        "split": pa.string(),
        "unfamiliar": pa.bool_(),
    }
    schema = pa.schema(types, {_VERSION_KEY: str(FORMAT_VERSION), "newkind.model": run.card.id})
    shared_name = SharedNames(item.assignment.path for item in items)
    with (
        embeddings(run.results, file.parent) as embeddings_of,
        pa.parquet.ParquetWriter(file, schema) as writer,
    ):
        for batch in _batches(items):
            columns = columns_of(batch, shared_name) | {
                "labelled": [item.labelled for item in batch],
                "embedding": pa.FixedSizeListArray.from_arrays(embeddings_of(batch).ravel(), width),
                "round": [item.assignment.round for item in batch],
                "split": [item.split for item in batch],
            }
            writer.write_table(pa.table(columns, schema))


def is_our_archive(file: Path) -> bool:
    if not (file.is_file() and zipfile.is_zipfile(file)):
        return False
    with zipfile.ZipFile(file) as archive:
        return {"format_version.npy", "labelled_embeddings.npy"} <= set(archive.namelist())


def save_archive(
    run: Run, pile: Sequence[SelectedItem], labelled: Sequence[SelectedItem], file: Path
) -> None:
    shared_name = SharedNames(item.assignment.path for item in (*pile, *labelled))
    arrays = {
        "format_version": np.array(FORMAT_VERSION),
        "clusters": np.array([item.assignment.cluster for item in pile], np.int64),
    }
    width = run.results.prototypes.shape[1]
    with embeddings(run.results, file.parent) as embeddings_of, zipfile.ZipFile(file, "w") as zip:
        for prefix, items in (("", pile), ("labelled_", labelled)):
            arrays |= {prefix + name: array for name, array in _arrays(items, shared_name).items()}
            # In pieces, since all embeddings at once may not fit in memory.
            with zip.open(f"{prefix}embeddings.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (len(items), width)}
                np.lib.format.write_array_header_1_0(member, header)
                for batch in _batches(items):
                    member.write(embeddings_of(batch).astype("<f4").tobytes())
        for name, array in arrays.items():
            with zip.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def embeddings(results: Results, scratch: Path | None) -> Iterator[EmbeddingsOf]:
    """Yield a function from any items to their [n, D] embeddings, which wait on disk."""
    # Written as a file and only then mapped: on a full disk, writing to a map is a bus error.
    with tempfile.TemporaryFile(dir=scratch) as file:
        rows_by_block = []
        for block in results.blocks(earlier=True):
            file.write(block.embeddings.astype(np.float32).tobytes())
            rows_by_block.append(block.images["row"].copy())
        file.flush()
        rows = np.concatenate(rows_by_block)
        order = np.argsort(rows)
        stored = np.asarray(np.memmap(file, np.float32, "r")).reshape(len(rows), -1)

        def embeddings_of(items: Sequence[SelectedItem]) -> Points:
            wanted = [item.assignment.row for item in items]
            return stored[order[rows.searchsorted(wanted, sorter=order)]]

        yield embeddings_of


def import_pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ModuleNotFoundError:
        raise UserError(
            "Parquet needs pyarrow. In the checkout, run: pip install '.[parquet]'"
        ) from None
    return pyarrow


def _arrays(items: Sequence[SelectedItem], shared_name: SharedNames) -> dict[str, np.ndarray]:
    names = [split_name(shared_name(item.assignment.path)) for item in items]
    arrays = {
        "paths": np.array([path for path, _ in names], np.str_),
        "labels": np.array([item.assignment.label for item in items], np.str_),
        "rounds": np.array([item.assignment.round for item in items], np.int32),
        "set_aside": np.array([item.assignment.set_aside for item in items], bool),
    }
    if any(box for _, box in names):
        arrays["boxes"] = np.array([box or _NO_BOX for _, box in names], np.int32)
    return arrays


def _batches(items: Sequence[SelectedItem]) -> Iterator[Sequence[SelectedItem]]:
    return (items[start : start + BLOCK_ROWS] for start in range(0, len(items), BLOCK_ROWS))
