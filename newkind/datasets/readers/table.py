"""A row for each image or box: CSV, JSON Lines or a JSON list.

Hugging Face's metadata files, Kaggle's tables, and the exports of EcoTaxa, Roboflow and Label
Studio are all of this kind, and differ in what they call their columns.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from newkind.core import tables
from newkind.core.errors import UserError
from newkind.core.tables import Row, Sheet
from newkind.datasets.readers import label_studio
from newkind.datasets.readers.entries import (
    NO_BOX,
    SHARES,
    BoxFormat,
    Document,
    Entry,
    Reading,
    Region,
    with_labels,
)

# Titles are compared without case, spaces, hyphens and underscores. The first that is there wins.
PATHS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "filename", "imgfilename"),
    *("file", "imagefile", "imagename", "image", "img", "imageurl", "url"),
    *("imageid", "imgid", "objectid", "idcode", "id"),
)
LABELS = ("label", "objectannotationcategory", "objects")
# None of these is likelier than another, so only one may be there.
OTHER_LABELS = (
    *("labels", "labelname", "class", "classname", "classid", "category", "categoryname"),
    *("categoryid", "choice", "species", "target"),
)
BOXES: dict[str, BoxFormat | None] = {
    "xmin ymin xmax ymax": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "xtl ytl xbr ybr": "xyxy",
    "left top right bottom": "xyxy",
    "bboxx bboxy bboxwidth bboxheight": "xywh",
    "bboxx bboxy bboxw bboxh": "xywh",
    "x y w h": "xywh",
    "x y width height": "xywh",
    "xmin ymin w h": "xywh",
    "xmin ymin width height": "xywh",
    "left top width height": "xywh",
    "xcenter ycenter width height": "cxcywh",
    "cx cy w h": "cxcywh",
    "bbox": None,
}
_NOT_LABELS = {"group", "split", "set", "fold", "text", "caption", "prompt"}
_ECOTAXA_STATUS, _ECOTAXA_TYPES = "object_annotation_status", ("[t]", "[f]")


def read_csv(document: Document, reading: Reading) -> list[Entry]:
    text, paths = document.text(reading), set(_path_titles(document, reading))

    def is_header(cells: list[str]) -> bool:
        return sum(map(bool, cells)) > document.labelled and not paths.isdisjoint(map(_key, cells))

    sheet = tables.parse_sheet(text, document.name, {"path", "label"}.issubset)
    if not (sheet := sheet or tables.parse_sheet(text, document.name, is_header)):
        raise UserError(
            f"{document.name} has no header row with a column {reading.path_column or 'path'!r}. "
            f"{tables.opening(text)}. Make its first line `path,label`, or name the columns with "
            "--path-column and --label-column."
        )
    return _read(sheet._replace(records=list(sheet.records)), "line", document, reading)


def read_records(records: Sequence[dict], document: Document, reading: Reading) -> list[Entry]:
    def cell(value: object) -> str:
        if isinstance(value, list | dict):
            return json.dumps(value)
        return "" if value is None else str(value)

    titles = list({title: None for record in records for title in record})
    rows = [(n, [cell(record.get(t)) for t in titles]) for n, record in enumerate(records, 1)]
    return _read(Sheet(document.name, titles, rows), "record", document, reading)


def _read(sheet: Sheet, unit: str, document: Document, reading: Reading) -> list[Entry]:
    columns = _Columns(sheet, strict=document.labelled)
    path = columns.choose(reading.path_column, PATHS) or columns.refuse("images", "--path-column")
    group = columns.choose(reading.group_column, ["group"])
    box, form = columns.box(reading)
    labels = columns.labels(reading.label_column, {path, group, *box})
    rows = sheet.rows([path, *labels, *box, *filter(None, [group])], [_ECOTAXA_STATUS])
    entries: list[Entry] = []
    for row in rows:
        where = f"{unit} {row.line} of {sheet.name}"
        if not row[path]:
            raise UserError(f"There is no path on {where}. Add one, or delete the row.")
        if row[path] in _ECOTAXA_TYPES:
            continue
        entry = Entry(row.verbatim(path), group=row[group] if group else "", where=where)
        try:
            if form and any(row[column] for column in box):
                entry = entry._replace(region=Region.of(_numbers([row[c] for c in box]), form))
            entries += _labelled(entry, row, labels, document)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            entries.append(entry._replace(lost=f"cannot read {where}: {error}"))
    if all(max(entry.region[:4]) <= 1.01 for entry in entries if entry.region):
        return [_in_shares(entry) for entry in entries]
    return entries


def _labelled(entry: Entry, row: Row, columns: list[str], document: Document) -> Iterator[Entry]:
    if row[_ECOTAXA_STATUS].lower() in ("predicted", "dubious"):
        yield entry  # No person has confirmed it.
        return
    if len(columns) != 1:
        yield with_labels(entry, [c for c in columns if _is_set(row[c])], document)
        return
    value: Any = row[columns[0]]
    if value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    match value:
        case {"bbox": boxes}:  # Hugging Face's `objects`
            labels = next(
                (value[key] for key in ("categories", "category", "label") if key in value), None
            )
            if not boxes:
                yield entry._replace(skipped=NO_BOX)
            for box, label in zip(boxes, labels or [""] * len(boxes), strict=True):
                yield with_labels(entry._replace(region=Region.of(box, "xywh")), [label], document)
        case dict() | [dict(), *_]:
            values = value if isinstance(value, list) else [value]
            yield from label_studio.read_values(entry, values, document)
        case _:
            yield with_labels(entry, value if isinstance(value, list) else [value], document)


class _Columns:
    """Guesses which column is which. A column that a flag names must be there if `strict`."""

    def __init__(self, sheet: Sheet, *, strict: bool) -> None:
        self._sheet, self._strict = sheet, strict
        self._titles = {_key(title): title for title in reversed(sheet.titles) if title}

    def choose(self, named: str | None, usual: Sequence[str]) -> str | None:
        if named and self._strict and _key(named) not in self._titles:
            self.refuse(f"column {named!r}", "its right title")
        keys = (key for key in (_key(named or ""), *usual) if key in self._titles)
        return next(map(self._titles.get, keys), None)

    def labels(self, named: str | None, taken: set[str | None]) -> list[str]:
        """One column of names, or a column of 0 and 1 for each class."""
        if label := self.choose(named, LABELS):
            return [label]
        if not self._strict:
            return []
        usual = [self._titles[key] for key in OTHER_LABELS if key in self._titles]
        rest = [t for key, t in self._titles.items() if t not in taken and key not in _NOT_LABELS]
        if len(usual or rest) == 1:
            return usual or rest
        cells = {cell for row in self._sheet.rows(rest) for cell in row.values()}
        if rest and cells <= {"0", "1", "0.0", "1.0", "0,0", "1,0", ""}:
            return rest
        return self.refuse("labels", "--label-column")

    def box(self, reading: Reading) -> tuple[list[str], BoxFormat | None]:
        if not reading.boxes:
            return [], None
        named = " ".join(filter(None, (self.choose(title, []) for title in reading.box_columns)))
        wanted = [list(map(_key, reading.box_columns))] if named else []
        for keys in (*wanted, *map(str.split, BOXES)):
            if all(key in self._titles for key in keys):
                titles = [self._titles[key] for key in keys]
                if form := reading.box_format or BOXES.get(" ".join(keys)):
                    return titles, form
                raise UserError(
                    f"{self._sheet.name} does not say what the numbers in {', '.join(titles)} "
                    "mean. Give --box-format xywh, xyxy or cxcywh, or --no-boxes."
                )
        return [], None

    def refuse(self, what: str, flag: str) -> Any:
        raise UserError(
            f"Cannot tell the {what} in {self._sheet.name}, whose columns are "
            f"{', '.join(self._sheet.titles[:30]) or 'none'}. Give {flag}."
        )


def _path_titles(document: Document, reading: Reading) -> list[str]:
    named = [_key(reading.path_column)] if reading.path_column else []
    return named if named and document.labelled else [*named, *PATHS]


def _key(title: str) -> str:
    return re.sub(r"[ _-]", "", tables.fold(title))


def _is_set(cell: str) -> bool:
    return cell.startswith("1")


def _numbers(cells: list[str]) -> list[str]:
    """From four cells, which may have decimal commas, or from one that holds a list."""
    if len(cells) == 1:
        return re.split(r"[\s,;]+", cells[0].strip("[]() "))
    if doubtful := [cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell)]:
        raise ValueError(f"the comma in {doubtful[0]} may mark thousands or decimals")
    return [cell.replace(",", ".") for cell in cells]


def _in_shares(entry: Entry) -> Entry:
    if entry.region is None or entry.region.frame:
        return entry
    return entry._replace(region=entry.region._replace(frame=SHARES))
