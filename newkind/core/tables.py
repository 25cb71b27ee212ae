"""Every CSV file that we read or write: tolerant of spreadsheets, and safe to open in one."""

import csv
import io
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from newkind.core import atomic
from newkind.core.errors import UserError
from newkind.core.text import decode

MAX_BYTES = 2**30
HEADER_WITHIN_ROWS = 50
DELIMITERS = ",;\t|"

# What a spreadsheet would run. Text that only looks guarded is guarded again, so that reading
# can always take exactly one apostrophe off.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_PADDING = re.compile(r"^[\s\ufeff\u200b]+|[\s\ufeff\u200b]+$")
_REMARKS = ("# ", "```")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", re.ASCII)
# 1,234.5 and 1.234,5 and 1 234: here the mark between thousands is plain.
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:(,)\d{3}(?:,\d{3})*\.|(\.)\d{3}(?:\.\d{3})*,|( )\d{3}\b)")
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NOT_TABLES = {
    b"PK\x03\x04": "a workbook or an archive. Save it as CSV and give that file",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV and give that file",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}

Record = tuple[int, list[str]]  # the line on which it starts, and its cells


class Row(Mapping[str, str]):
    """Column -> text without the spaces around it. An absent optional column reads as ""."""

    __slots__ = ("_cells", "_positions", "line")

    def __init__(self, positions: Mapping[str, int | None], cells: list[str], line: int) -> None:
        self._positions = positions
        self._cells = cells
        self.line = line

    def __getitem__(self, column: str) -> str:
        return _unguard(_trim(self._cell(column)))

    def verbatim(self, column: str) -> str:
        """The text with its spaces, exactly as `write_table` was given it."""
        return _unguard(self._cell(column))

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return f"Row({dict(self)}, line={self.line})"

    def _cell(self, column: str) -> str:
        position = self._positions[column]
        return "" if position is None or position >= len(self._cells) else self._cells[position]


class Sheet(NamedTuple):
    name: str
    titles: list[str]
    records: Iterable[Record]

    def rows(self, columns: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
        header = list(map(fold, self.titles))
        positions: dict[str, int | None] = {}
        for column in (*columns, *optional):
            if header.count(fold(column)) > 1:
                raise UserError(f"{self.name} has two columns named {column!r}. Rename one.")
            positions[column] = header.index(fold(column)) if fold(column) in header else None
        return (Row(positions, cells, line) for line, cells in self.records)


def read_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Read the rows under the header that names `columns`. Other columns are ignored."""
    return list(iter_table(path, columns, optional))


def iter_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """`read_table`, holding only the file's text and the row in hand."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than the limit of 1 GiB for a CSV file.")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a CSV file.") from error
    return stream_table(data, str(path), columns, optional)


def parse_table(
    data: bytes, name: str, columns: Sequence[str], optional: Sequence[str] = ()
) -> list[Row]:
    """`read_table` for a file's content. Messages call the file `name`."""
    return list(stream_table(data, name, columns, optional))


def stream_table(
    data: bytes, name: str, columns: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[Row]:
    """`parse_table`, a row at a time."""
    text = table_text(data, name)
    wanted = set(map(fold, columns))
    sheet = parse_sheet(text, name, wanted.issubset)
    if sheet is None:
        raise UserError(
            f"{name} has no header row with the columns {', '.join(columns)}. "
            f"{opening(text)}. Make its first line: {','.join(columns)}"
        )
    return sheet.rows(columns, optional)


def own_rows(data: bytes) -> Iterator[dict[str, str]]:
    """The rows exactly as `write_table` was given them, for a file that nobody edits."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace", newline="")
    for row in csv.DictReader(lines, restval=""):
        yield {column: _unguard(cell) for column, cell in row.items() if column}


def table_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decode a table, or say what the file is instead."""
    for start, kind in _NOT_TABLES.items():
        if data.startswith(start):
            raise UserError(f"{name} is {kind}.")
    text = decode(data, name, encoding).rstrip("\x1a\0")  # DOS marks the end of a file so.
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{name}, line {line}: a NUL character. Remove it, or save as CSV.")
    return text


def parse_sheet(text: str, name: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """What lies under the first row whose folded cells `is_header` accepts, if there is one."""
    text = _unwrapped(text, name, is_header)
    header = _find_header(text, is_header)
    if header is None:
        return None
    delimiter, header_line, titles = header
    records = (record for record in _records(text, delimiter, name) if record[0] > header_line)
    body = _body(records, list(map(fold, titles)), name, delimiter)
    return Sheet(name, [_unguard(_trim(title)) for title in titles], body)


def parse_number(text: str) -> float:
    """A cell's number, with a decimal point or a decimal comma.

    Raises:
        ValueError: it is no finite number, or it is like `1,234`, which has two readings.
    """
    text = unicodedata.normalize("NFKC", _trim(text))
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise ValueError(
            f"the comma in {text} may mark thousands or decimals; write "
            f"{text.replace(',', '')} or {text.replace(',', '.')}"
        )
    grouped = _GROUPED.match(text)
    if grouped:
        text = text.replace(grouped[grouped.lastindex or 0], "")
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        raise ValueError(f"{text[:100]!r} is not a number; write it like 1234.5")
    return float(text.replace(",", "."))


def opening(text: str) -> str:
    """A sentence that quotes a file's first line."""
    start = text.strip()[:80].splitlines()
    return f"It starts with {start[0]!r}" if start else "It is empty"


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    with (
        atomic.replacing(path) as aside,
        aside.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_guard(cell) for cell in row] for row in rows)


def path_key(text: str) -> str:
    """One spelling for a path from a table, whichever system wrote it. Compare paths by this."""
    return unicodedata.normalize("NFC", posixpath.normpath(text.strip().replace("\\", "/")))


def lookalikes(labels: Iterable[str]) -> list[list[str]]:
    """Groups of labels that differ only in case or spacing, such as `Cat` and `cat `."""
    groups: dict[str, list[str]] = {}
    for label in sorted(set(labels)):
        groups.setdefault(fold(label), []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def _trim(cell: str) -> str:
    return cell.strip() if cell.isascii() else _PADDING.sub("", cell)


def fold(text: str) -> str:
    """One spelling for a title or a label, whatever its case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", _trim(text)).casefold().split())


def _unwrapped(text: str, name: str, is_header: Callable[[list[str]], bool]) -> str:
    """A spreadsheet that took each line for one cell saves it in quotes. Take those off."""
    wrapped = re.match(rf'"([^"\r\n]*[{DELIMITERS}][^"\r\n]*)"[\r\n]', text)
    if wrapped and _find_header(wrapped[1], is_header):
        return "\n".join("".join(cells) for _, cells in _records(text, "\x1f", name))
    return text


def _find_header(
    text: str, is_header: Callable[[list[str]], bool]
) -> tuple[str, int, list[str]] | None:
    """The delimiter, line and cells of the first row that is accepted."""
    lines = io.StringIO(text[: 2**20], newline="")
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN_ROWS), start=1):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if is_header(list(map(fold, cells))):
                    return delimiter, number, cells
    return None


def _body(
    records: Iterable[Record], header: list[str], name: str, delimiter: str
) -> Iterator[Record]:
    for line, cells in records:
        if not any(map(_trim, cells)):
            continue
        if len(cells) == 1 < len(header) and cells[0].startswith(_REMARKS):
            continue
        if fold(cells[0]) == header[0] and list(map(fold, cells)) == header:
            continue  # Two files were joined.
        if any(map(_trim, cells[len(header) :])):
            raise UserError(
                f"{name}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                f"Put double quotes around text that contains {delimiter!r}."
            )
        yield line, cells


def _records(text: str, delimiter: str, name: str) -> Iterator[Record]:
    # Typed files put spaces outside the quotes, which the csv module would take for text.
    parts = re.compile(
        rf'(?:^|(?<=[{delimiter}\r\n])) *("(?:[^"]|"")*+") *(?=[{delimiter}\r\n]|\Z)'
    )
    if '" ' in text or ' "' in text:
        text = parts.sub(r"\1", text)
    # Strict, because an unclosed quote would otherwise swallow the rows after it.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {line}: {error}. Close each double quote, and write a quote "
            'inside quoted text as "".'
        ) from error
