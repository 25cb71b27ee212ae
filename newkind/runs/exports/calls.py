"""The exports as Python calls. The commands call these too."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args
from urllib.parse import quote

from newkind.core import storage
from newkind.core.atomic import replacing
from newkind.core.boxes import Box
from newkind.core.errors import UserError
from newkind.core.overwrite import require_replaceable
from newkind.runs.assignments import Written
from newkind.runs.exports import datasets, tables
from newkind.runs.exports.folders import filling, require_fillable
from newkind.runs.exports.originals import Originals
from newkind.runs.exports.pictures import PictureWriter
from newkind.runs.exports.selection import ExportOptions, ExportSelection, listed, select
from newkind.runs.exports.sorting import class_folders
from newkind.runs.exports.splits import SPLITS, Split
from newkind.runs.run import Run

Location = str | os.PathLike[str]
Format = Literal["imagefolder", "coco", "label-studio", "parquet"]
_Writer = Callable[[PictureWriter, ExportSelection, Split | None], None]


@dataclass(frozen=True)
class Exported:
    """What an export holds."""

    items: int
    classes: int
    rounds: int
    junk: int = 0  # left out
    unsure: int = 0  # left out by `checked` or `min_confidence`
    from_shards: int = 0  # images whose original was gone or had changed
    splits: dict[str, int] = field(default_factory=dict)  # items in each; empty if not split
    checked_test_items: int = 0  # those of the test split that have a person's label


def read_results(
    run: Location, *, labelled: bool = False, embeddings: bool = False, all_rounds: bool = False
) -> dict[str, list[Any]]:
    """The columns of a run's `assignments.csv`, with every saved decision, published or not.

    Args:
        labelled: add the labelled images after the pile, and a column `labelled`.
        embeddings: add a column `embedding`, of float32 unit vectors.
        all_rounds: add the items of earlier rounds, and a column `round`.

    Raises:
        UserError: the folder is not a finished run.
    """
    opened = Run(_path(run))
    items = listed(opened, labelled=False, this_round=not all_rounds)
    if labelled:
        items += listed(opened, labelled=True, this_round=not all_rounds)
    table = tables.columns_of(items)
    if not any(table["width"]):
        table = {name: values for name, values in table.items() if name not in Box._fields}
    table["written"] = [str(Written.of(item.assignment)) for item in items]
    if labelled:
        table["labelled"] = [item.labelled for item in items]
    if embeddings:
        with tables.embeddings(opened.results, None) as embeddings_of:
            table["embedding"] = list(embeddings_of(items))
    if all_rounds:
        table["round"] = [item.assignment.round for item in items]
    return table


def sort_images(run: Location, out: Location, *, copy: bool = False, **options: Any) -> Exported:
    """Fill `out` with a folder for each class, as `newkind sort` does.

    Args:
        copy: make copies instead of links.
        options: the command's other flags, such as `checked=True` or `test=0.2`.
    """

    def write(pictures: PictureWriter, selection: ExportSelection, _: Split | None) -> None:
        class_folders(pictures, selection.statuses, copy=copy)

    return _fill_folder(Run(_path(run)), _path(out), ExportOptions.of(options), "sort", write)


def write_dataset(
    run: Location,
    out: Location,
    format: Format,
    *,
    keep_metadata: bool = False,
    url: str | None = None,
    **options: Any,
) -> Exported:
    """Write a data set that another tool reads, as `newkind dataset` does.

    Args:
        keep_metadata: leave the GPS position, the owner and all other metadata in the images.
        url: for Label Studio, the address at which `out` is served.
        options: the command's other flags, such as `checked=True` or `test=0.2`.
    """
    if format not in get_args(Format):
        raise UserError(f"There is no format {format!r}. Give {', '.join(get_args(Format))}.")
    if url is not None and format != "label-studio":
        raise UserError(f"--url is for --format label-studio, not {format}. Leave it out.")
    if url is not None and storage.is_http(url) and storage.shown(url) != url:
        raise UserError("Everyone who gets the export can read --url. Give no password or query.")
    opened = Run(_path(run))
    if format == "parquet":
        return _write_parquet(opened, _path(out), ExportOptions.of(options))
    address = (url or datasets.LOCAL_FILES_URL + quote(_path(out).resolve().name)).rstrip("/")

    def write(pictures: PictureWriter, selection: ExportSelection, split: Split | None) -> None:
        if format == "imagefolder":
            datasets.image_folder(pictures)
        elif format == "coco":
            datasets.coco(pictures, selection.statuses, opened.card.id)
        else:
            prefix = f"{address}/{split}/" if split else f"{address}/"
            datasets.label_studio(pictures, selection.statuses, opened.card.id, prefix)

    return _fill_folder(opened, _path(out), ExportOptions.of(options), format, write, keep_metadata)


def write_embeddings(run: Location, out: Location, *, this_round: bool = False) -> Exported:
    """Save every item's embedding, path and label in a .npz file, as `newkind embeddings` does."""
    file = _path(out)
    if file.suffix.lower() != ".npz":
        raise UserError(
            f"The embeddings are a NumPy archive. End --out in .npz, not {file.name!r}, or use "
            "`newkind dataset RUN --format parquet`."
        )
    require_replaceable(file, tables.is_our_archive)
    opened = Run(_path(run))
    pile = listed(opened, labelled=False, this_round=this_round)
    labelled = listed(opened, labelled=True, this_round=this_round)
    with replacing(file) as aside:
        tables.save_archive(opened, pile, labelled, aside)
    return _summary(ExportSelection(pile + labelled, junk=0, unsure=0))


def _write_parquet(run: Run, out: Path, options: ExportOptions) -> Exported:
    if out.suffix.lower() != ".parquet":
        raise UserError(f"Parquet is one file. End --out in .parquet, not {out.name!r}.")
    require_replaceable(out, tables.is_our_parquet)
    selection = select(run, options, with_junk=True)
    with replacing(out) as aside:
        tables.save_parquet(run, selection.items, aside)
        _set_test_aside(run, selection)
    return _summary(selection)


def _fill_folder(
    run: Run,
    out: Path,
    options: ExportOptions,
    format: str,
    write: _Writer,
    keep_metadata: bool = False,
) -> Exported:
    """Each split is a folder with a whole export in it. On any failure `out` is left as it was."""
    out = out.resolve()
    maker = f"{format} of run {run.card.run_id};"
    require_fillable(out, maker, inputs=[run.folder, options.labelled, options.unlabelled])
    selection = select(run, options, with_junk=format == "sort")
    originals = Originals(run, selection.items, options)
    originals.require_outside_pile(out)
    # If originals have gone since the last export, that may hold their only full-size copies.
    maker += f" {originals.from_shards} originals gone."
    require_fillable(out, maker)

    unsplit_folder = "train" if format == "imagefolder" else ""
    with filling(out, maker) as root:
        for split in (None, *SPLITS):
            frames = [frame for frame in originals.frames if frame.split == split]
            if frames:
                folder = root / (split or unsplit_folder)
                folder.mkdir(exist_ok=True)
                pictures = PictureWriter(originals, frames, folder, keep_metadata=keep_metadata)
                write(pictures, selection, split)
        _set_test_aside(run, selection)
    return _summary(selection, originals.from_shards)


def _set_test_aside(run: Run, selection: ExportSelection) -> None:
    if selection.to_set_aside:
        run.set_aside(selection.to_set_aside)


def _summary(selection: ExportSelection, from_shards: int = 0) -> Exported:
    items = selection.items
    in_split = Counter(item.split for item in items)
    test = [item.assignment for item in items if item.split == "test"]
    return Exported(
        items=len(items),
        classes=len(selection.statuses),
        rounds=len({item.assignment.round for item in items}),
        junk=selection.junk,
        unsure=selection.unsure,
        from_shards=from_shards,
        splits={split: in_split[split] for split in SPLITS if in_split[split]},
        checked_test_items=sum(item.source == "person" for item in test),
    )


def _path(location: Location) -> Path:
    return Path(location).expanduser()
