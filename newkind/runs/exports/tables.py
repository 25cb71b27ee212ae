"""A run's items as columns: in Python, as Parquet, and as a NumPy archive."""

import itertools
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from newkind.core.atomic import replacing
from newkind.core.boxes import Box, split_name
from newkind.core.errors import UserError
from newkind.runs.assignments import Assignment
from newkind.runs.results import BLOCK_ROWS, Results
from newkind.runs.run import Run

FORMAT_VERSION = 1  # of the Parquet file and of the NumPy archive
_FIELDS = ("cluster", "label", "status", "confidence", "source")

Lookup = Callable[[Sequence[Assignment]], np.ndarray]


def read_results(
    run: str | os.PathLike[str], *, labelled: bool = False, embeddings: bool = False
) -> dict[str, list[Any]]:
    """The columns of a run's `assignments.csv`, for `pandas.DataFrame` and its like.

    Args:
        labelled: add the labelled images after the pile, and a column `labelled`.
        embeddings: add a column `embedding`, of float32 unit vectors.

    Raises:
        UserError: the folder is not a finished run.
    """
    opened = Run(Path(run).expanduser())
    results = opened.results
    pile = sorted(opened.assignments())
    items = pile + sorted(opened.assignments(labelled=True)) if labelled else pile
    table = _columns(items)
    if not any(table["width"]):
        table = {name: values for name, values in table.items() if name not in Box._fields}
    if labelled:
        table["labelled"] = [at >= len(pile) for at in range(len(items))]
    if embeddings:
        with _embeddings(results, None) as of:
            table["embedding"] = list(of(items))
    return table


def write_parquet(run: Path, out: Path, *, with_labelled: bool) -> int:
    """Write a row an item, a block at a time, and return their number."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ModuleNotFoundError:
        raise UserError(
            "Parquet needs pyarrow. In the checkout, run: pip install '.[parquet]'"
        ) from None
    if out.suffix.lower() != ".parquet":
        raise UserError(f"Parquet is one file. End --out in .parquet, not {out.name!r}.")
    opened = Run(run)
    results = opened.results
    text, number, width = pa.string(), pa.int32(), results.prototypes.shape[1]
    kinds = dict(zip(_FIELDS, (number, text, text, pa.float32(), text), strict=True))
    kinds = {"path": text, **kinds, **dict.fromkeys(Box._fields, number), "labelled": pa.bool_()}
    schema = pa.schema(
        kinds | {"embedding": pa.list_(pa.float32(), width)},
        {"newkind.format_version": str(FORMAT_VERSION), "newkind.model": opened.card.id},
    )
    count = 0
    with (
        replacing(out) as aside,
        _embeddings(results, out.parent) as of,
        pq.ParquetWriter(aside, schema) as writer,
    ):
        for labelled in (False, True)[: 1 + with_labelled]:
            for items in _batches(opened.assignments(labelled=labelled)):
                vectors = pa.FixedSizeListArray.from_arrays(of(items).ravel(), width)
                more = {"labelled": [labelled] * len(items), "embedding": vectors}
                writer.write_table(pa.table(_columns(items) | more, schema))
                count += len(items)
    return count


def write_embeddings(run: Path, out: Path) -> tuple[int, int]:
    """Write the pile's embeddings in the order of assignments.csv, and the labelled images'.

    Returns:
        The numbers of unlabelled and of labelled images.
    """
    if out.suffix.lower() != ".npz":
        raise UserError(
            f"The embeddings are a NumPy archive. End --out in .npz, not {out.name!r}, or use "
            "`newkind dataset RUN --format parquet`."
        )
    opened = Run(run)
    results = opened.results
    pile, labelled = (sorted(opened.assignments(labelled=side)) for side in (False, True))
    with (
        replacing(out) as aside,
        _embeddings(results, out.parent) as of,
        zipfile.ZipFile(aside, "w") as archive,
    ):
        arrays = {
            "format_version": np.array(FORMAT_VERSION),
            "clusters": np.array([item.cluster for item in pile], np.int64),
        }
        for prefix, items in (("", pile), ("labelled_", labelled)):
            columns = _columns(items)
            arrays |= {f"{prefix}{n}s": np.array(columns[n], np.str_) for n in ("path", "label")}
            if any(columns["width"]):
                boxes = [split_name(item.path)[1] or (-1,) * 4 for item in items]
                arrays[f"{prefix}boxes"] = np.array(boxes, np.int32)
            shape = (len(items), results.prototypes.shape[1])
            with archive.open(f"{prefix}embeddings.npy", "w", force_zip64=True) as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for batch in _batches(iter(items)):
                    file.write(of(batch).astype("<f4").tobytes())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
    return len(pile), len(labelled)


def _columns(items: Sequence[Assignment]) -> dict[str, list[Any]]:
    names = [split_name(item.path) for item in items]
    return {
        "path": [path for path, _ in names],
        **{field: [getattr(item, field) for item in items] for field in _FIELDS},
        **{field: [box and getattr(box, field) for _, box in names] for field in Box._fields},
    }


def _batches(items: Iterator[Assignment]) -> Iterator[list[Assignment]]:
    return iter(lambda: list(itertools.islice(items, BLOCK_ROWS)), [])


@contextmanager
def _embeddings(results: Results, scratch: Path | None) -> Iterator[Lookup]:
    """Yield a function from any items to their [n, D] embeddings, which wait on disk."""
    # Written as a file and only then mapped: on a full disk, writing to a map is a bus error.
    with tempfile.TemporaryFile(dir=scratch) as file:
        parts = []
        for block in results.blocks(earlier=True):
            file.write(block.embeddings.astype(np.float32).tobytes())
            parts.append(block.images["row"].copy())
        file.flush()
        rows = np.concatenate(parts)
        order = np.argsort(rows)
        stored = np.asarray(np.memmap(file, np.float32, "r")).reshape(len(rows), -1)
        yield lambda items: stored[order[rows.searchsorted([i.row for i in items], sorter=order)]]
