"""A row for each image or box: CSV, Parquet, JSON Lines or a JSON list.

Hugging Face's metadata files, Kaggle's tables, and the exports of AddaxAI, EcoTaxa, Label Studio,
Roboflow and Timelapse are all of this kind. They differ in what they call their columns.
"""

import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.core.tables import Row, Sheet, parse_number
from newkind.datasets.problems import NO_BOX, Cause
from newkind.datasets.readers.entries import Author, Document, Entry, with_labels
from newkind.datasets.readers.formats import label_studio, megadetector
from newkind.datasets.readers.formats.columns import (
    CHECKS,
    OTHER_LABELS,
    PATHS,
    Columns,
    choose_columns,
    is_set,
    key,
)
from newkind.datasets.readers.predictions import author_of
from newkind.datasets.readers.regions import SHARES, Region

MOST_KEPT_COLUMNS = 30  # EcoTaxa's tables have hundreds
LONGEST_KEPT_CELL = 200

_ECOTAXA_TYPES = ("[t]", "[f]")  # the cells of the row under its header
_UNCHECKED = ("predicted", "dubious", "false", "no", "0")
_CHECKED = ("validated", "true", "yes", "1")
_LARGEST_SHARE = 2  # no table of boxes in pixels stays under this
_OBJECT_CLASSES = ("categories", "category", "label", "labels", "category_id")


def recognises(document: Document) -> bool:
    if document.extension not in (".json", ".jsonl", ".ndjson"):
        return document.extension != ".xml"
    match document.json:
        case [dict(), *_]:
            return not (label_studio.recognises(document) or megadetector.recognises(document))
    return False


def read(document: Document) -> list[Entry]:
    records = _parquet_records(document) if document.extension == ".parquet" else document.json
    sheet = _csv_sheet(document) if records is None else _records_sheet(records, document.name)
    columns = choose_columns(sheet, document)
    kept = _report_columns(sheet, columns, document)

    entries: list[Entry] = []
    for row in sheet.rows([*columns.used(), *kept]):
        where = f"{'line' if records is None else 'record'} {row.line} of {sheet.name}"
        if not row[columns.path]:
            raise UserError(f"There is no path on {where}. Add one, or delete the row.")
        if row[columns.path] in _ECOTAXA_TYPES:
            continue
        entry = Entry(
            _path(row, columns),
            group=row[columns.group] if columns.group else "",
            where=where,
            author=_author(row, columns),
            columns=_kept_cells(row, kept),
        )
        try:
            entries += _with_classes(_with_box(entry, row, columns), row, columns, document)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            entries.append(entry.failing(Cause.BAD_ANNOTATION, f"cannot read {where}: {error}"))
    return _in_shares_if_small(entries)


def _csv_sheet(document: Document) -> Sheet:
    text = document.text()
    named = document.reading.path_column
    paths = {*PATHS, key(named)} if named else set(PATHS)

    def is_header(cells: list[str]) -> bool:
        least_columns = 2 if document.labelled else 1
        return sum(map(bool, cells)) >= least_columns and not paths.isdisjoint(map(key, cells))

    # A title row above the header may have a cell such as `image`, so the plain header goes first.
    sheet = tables.parse_sheet(text, document.name, {"path", "label"}.issubset)
    sheet = sheet or tables.parse_sheet(text, document.name, is_header)
    if sheet is None:
        raise UserError(
            f"{document.name} has no header row with a column {named or 'path'!r}. "
            f"{tables.opening(text)}. Make its first line `path,label`, or name the columns with "
            "--path-column and --label-column."
        )
    return sheet._replace(records=list(sheet.records))


def _parquet_records(document: Document) -> list[dict]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError(
            f"{document.name} needs pyarrow. Run: pip install 'newkind[parquet]'"
        ) from None
    return pyarrow.parquet.read_table(io.BytesIO(document.data())).to_pylist()


def _records_sheet(records: Sequence[dict], name: str) -> Sheet:
    def cell(value: object) -> str:
        if isinstance(value, list | dict):
            return json.dumps(value, default=str)
        return "" if value is None else str(value)

    titles = list(dict.fromkeys(title for record in records for title in record))
    rows = [(n, [cell(record.get(t)) for t in titles]) for n, record in enumerate(records, 1)]
    return Sheet(name, titles, rows)


def _report_columns(sheet: Sheet, columns: Columns, document: Document) -> list[str]:
    """Record the use of each column. Return those that are kept with the items, for review."""
    for role, titles in columns.roles().items():
        if role != "label" or document.labelled:
            document.usage.columns[role] = ", ".join(titles)
    others = [title for title in sheet.titles if title and title not in columns.used()]
    document.usage.ignored.update(others)
    # A pile's table may hold the true classes, which nobody is to see.
    hidden = {*OTHER_LABELS, key(document.reading.label_column or "")}
    folded = list(map(tables.fold, sheet.titles))
    kept = [
        title
        for title in others
        if folded.count(tables.fold(title)) == 1 and (document.labelled or key(title) not in hidden)
    ]
    return kept[:MOST_KEPT_COLUMNS]


def _kept_cells(row: Row, titles: Sequence[str]) -> str:
    cells = {title: storage.shown(row[title])[:LONGEST_KEPT_CELL] for title in titles if row[title]}
    return json.dumps(cells) if cells else ""


def _path(row: Row, columns: Columns) -> str:
    path = row.verbatim(columns.path)
    if columns.folder and row[columns.folder]:
        return f"{row[columns.folder]}/{path.strip()}"
    return path


def _author(row: Row, columns: Columns) -> Author:
    if columns.author is None:
        return "model" if columns.all_predicted else "unknown"
    cell = row[columns.author].lower()
    if key(columns.author) not in CHECKS:
        return author_of(cell)
    if cell in _UNCHECKED:
        return "model"
    return "person" if cell in _CHECKED else "unknown"


def _with_box(entry: Entry, row: Row, columns: Columns) -> Entry:
    if columns.score:
        with suppress(ValueError):  # A person may write "high".
            entry = entry._replace(score=parse_number(row[columns.score]))
    cells = [row[title] for title in columns.box]
    if not any(cells):
        return entry
    if columns.rotation and row[columns.rotation] and parse_number(row[columns.rotation]):
        reason = f"{entry.where} has a rotated box, and a table does not say how it turns"
        return entry.failing(Cause.OTHER_SHAPE, reason)
    if len(cells) == 1:
        cells = re.split(r"[\s,;]+", cells[0].strip("[]() "))
    if len(cells) != 4:
        raise ValueError("its box is not four numbers")
    return entry._replace(region=Region.of(list(map(parse_number, cells)), columns.box_format))


def _with_classes(entry: Entry, row: Row, columns: Columns, document: Document) -> Iterator[Entry]:
    if len(columns.labels) != 1 or document.name.endswith("_classes.csv"):
        yield with_labels(entry, [name for name in columns.labels if is_set(row[name])], document)
        return
    value: Any = row[columns.labels[0]]
    if value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    match value:
        case {"bbox": boxes}:  # Hugging Face's `objects`, with a list for each field
            classes = next((value[k] for k in _OBJECT_CLASSES if k in value), [""] * len(boxes))
            yield from _objects(entry, list(zip(boxes, classes, strict=True)), document)
        case [{"bbox": _}, *_]:  # the same, with a record for each object
            field = next((k for k in _OBJECT_CLASSES if k in value[0]), None)
            yield from _objects(entry, [(o["bbox"], o.get(field, "")) for o in value], document)
        case dict() | [dict(), *_]:
            values = value if isinstance(value, list) else [value]
            yield from label_studio.read_values(entry, values, document)
        case _:
            yield with_labels(entry, value if isinstance(value, list) else [value], document)


def _objects(entry: Entry, objects: Sequence[tuple], document: Document) -> Iterator[Entry]:
    document.usage.flags.add("box_format")
    if not objects:
        yield entry._replace(problem=NO_BOX)
    for box, label in objects:
        region = Region.of(box, document.reading.box_format or "xywh")
        yield with_labels(entry._replace(region=region), [label], document)


def _in_shares_if_small(entries: list[Entry]) -> list[Entry]:
    regions = [entry.region for entry in entries if entry.region]
    if any(max(point) > _LARGEST_SHARE for region in regions for point in region.points):
        return entries
    return [
        entry._replace(region=entry.region._replace(frame=SHARES)) if entry.region else entry
        for entry in entries
    ]
