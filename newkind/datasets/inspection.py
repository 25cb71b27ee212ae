"""`newkind inspect`: read the inputs as `pack` does, and show them in place of packing them."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from newkind.core import atomic, images, overwrite, storage
from newkind.core.errors import UserError
from newkind.core.levels import Levels
from newkind.datasets import audit, levels_survey, shard_writer
from newkind.datasets.inputs import Inputs, collect
from newkind.datasets.items import Item, threads_for
from newkind.datasets.manifest import SKIPPED, SKIPPED_COLUMNS
from newkind.datasets.packing import Progress, in_packing_order, shuffled_place
from newkind.datasets.problems import Broken
from newkind.datasets.readers.entries import Reading
from newkind.datasets.shard_index import UNLABELLED, Record, ShardIndex
from newkind.datasets.summary import summary

SUMMARY = "summary.txt"
COLUMNS = 8
ROWS = 6
TILE = 144  # pixels

_GAP = 4
_CAPTION = 14
_CAPTION_LETTERS = 26
_MARK = b"Written by newkind inspect"
_SHEETS = "[0-9][0-9][0-9]*-*.jpg"


class Inspection(NamedTuple):
    summary: str
    folder: Path
    refusal: UserError | None  # why `pack` would stop


def inspect_inputs(
    labelled: str | None,
    unlabelled: str | None,
    out: Path | None = None,
    *,
    reading: Reading | None = None,
    max_side: int | None = None,
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Inspection:
    """Write the summary, skipped.csv and a sheet of each class to `out`, or to a new folder."""
    if labelled is None and unlabelled is None:
        raise UserError("Give --labelled, --unlabelled or both.")
    reading = reading or Reading()
    shard_writer.require_usable(max_side)
    if out is not None:
        out = out.expanduser()
        _require_writable(out, [labelled, unlabelled])

    with collect(labelled, unlabelled, reading, keep_going=keep_going) as inputs:
        levels, level_notes = levels_survey.for_items(inputs.items, reading, [], keep_going)
        classes = sorted({item.label for item in inputs.items if item.label})
        index, readable = _read_all(inputs, classes, levels, progress)
        folder = out or Path(tempfile.mkdtemp(prefix="newkind-inspect-"))
        _write_sheets(folder, readable, classes, max_side, levels)
    audit.write_skipped(str(folder), inputs)

    refusal = None
    losses = []
    try:
        losses = audit.check_losses(
            str(folder), [index], classes, inputs.lost, keep_going, needs_pile=bool(unlabelled)
        )
    except UserError as error:
        refusal = error
    inputs.notes = [*losses, *inputs.notes, *level_notes]
    text = summary(audit.count([index], classes, inputs, levels), str(folder))
    atomic.write_text(folder / SUMMARY, f"{_MARK.decode()}.\n{text}\n")
    return Inspection(text, folder, refusal)


def _require_writable(out: Path, inputs: Sequence[str | None]) -> None:
    for location in filter(None, inputs):
        if out.resolve().is_relative_to(Path(storage.resolve(location)).resolve()):
            raise UserError(
                f"{out} is inside {location}, so its contact sheets would later be read as your "
                "images. Give another --out."
            )
    outputs = {
        SUMMARY: overwrite.marked_with(_MARK),
        SKIPPED: overwrite.table_with(SKIPPED_COLUMNS),
        _SHEETS: overwrite.marked_with(_MARK),
    }
    overwrite.require_all_replaceable(out, outputs, inputs=inputs)


def _read_all(
    inputs: Inputs, classes: Sequence[str], levels: Levels | None, progress: Progress | None
) -> tuple[ShardIndex, list[Item]]:
    """The index that packing would write, but for its offsets; and the items in it."""
    numbers = {label: number for number, label in enumerate(classes)}
    items = in_packing_order(inputs.items)
    threads = threads_for([item.url for item in items])
    records: list[Record] = []
    readable = []
    for done, loaded in enumerate(shard_writer.load_all(items, None, levels, threads), 1):
        if isinstance(loaded, Broken):
            inputs.lost.append(loaded)
        else:
            label = numbers.get(loaded.item.label or "", UNLABELLED)
            records.append(shard_writer.record_of(loaded, 0, label))
            readable.append(loaded.item)
        if progress:
            progress(done, len(items))
    return ShardIndex.of(records), readable


def _write_sheets(
    folder: Path,
    items: Sequence[Item],
    classes: Sequence[str],
    max_side: int | None,
    levels: Levels | None,
) -> None:
    for earlier in folder.glob(_SHEETS):  # all ours, as `_require_writable` has checked
        earlier.unlink()
    by_label: dict[str | None, list[Item]] = defaultdict(list)
    for item in items:
        by_label[item.label].append(item)

    for number, label in enumerate([None, *classes]):
        members = by_label[label]
        if not members:
            continue
        shown = sorted(members, key=lambda item: shuffled_place(item.path))[: COLUMNS * ROWS]
        shown.sort(key=lambda item: item.path)
        name = label or "unlabelled"
        sheet = _sheet(f"{name}: {len(shown):,} of {len(members):,}", shown, max_side, levels)
        file_name = re.sub(r"[^\w-]+", "_", name)[:50]
        with atomic.replacing(folder / f"{number:03d}-{file_name}.jpg") as aside:
            sheet.save(aside, "JPEG", quality=90, comment=_MARK)


def _sheet(
    title: str, items: Sequence[Item], max_side: int | None, levels: Levels | None
) -> Image.Image:
    """The pictures that the shards would hold, each whole, over the end of its name."""
    step_x = TILE + _GAP
    step_y = TILE + _CAPTION + _GAP
    top = 2 * _CAPTION
    rows = -(-len(items) // COLUMNS)
    sheet = Image.new("RGB", (_GAP + COLUMNS * step_x, top + rows * step_y), "whitesmoke")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, "black", font_size=_CAPTION + 2)

    threads = threads_for([item.url for item in items])
    for at, loaded in enumerate(shard_writer.load_all(items, max_side, levels, threads)):
        if isinstance(loaded, Broken):
            continue
        row, column = divmod(at, COLUMNS)
        x = _GAP + column * step_x
        y = top + row * step_y
        picture = images.decode(loaded.data, TILE, levels=levels)
        scale = TILE / max(picture.size)
        width, height = (max(1, round(side * scale)) for side in picture.size)
        sheet.paste(picture.resize((width, height)), (x + (TILE - width) // 2, y + TILE - height))
        caption = " ".join(loaded.item.path.partition("#xywh=")[0].split())
        draw.text((x, y + TILE), caption[-_CAPTION_LETTERS:], "dimgrey")
    return sheet
