"""Every CSV file that we read or write: tolerant of spreadsheets, and safe to open in one."""

import codecs
import csv
import io
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from newkind.core import atomic
from newkind.core.errors import UserError

MAX_BYTES = 2**30
HEADER_WITHIN_ROWS = 50
DELIMITERS = ",;\t|"

# What a spreadsheet would run. Text that only looks guarded is guarded again, so that reading
# can always take exactly one apostrophe off.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_PADDING = re.compile(r"^[\s\ufeff\u200b]+|[\s\ufeff\u200b]+$")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_REMARKS = ("# ", "```")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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


def read_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Read the rows under the header that names `columns`. Other columns are ignored."""
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > MAX_BYTES else file.read()
            if not data and file.read(1):
                raise UserError(f"{path} is larger than the limit of 1 GiB for a CSV file.")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a CSV file.") from error
    return parse_table(data, str(path), columns, optional)


def parse_table(
    data: bytes, name: str, columns: Sequence[str], optional: Sequence[str] = ()
) -> list[Row]:
    """`read_table` for a file's content. Messages call the file `name`."""
    text = _decode(data, name)
    text = _unwrapped(text, name, columns)
    delimiter, header_line, header = _find_header(text, name, columns)
    positions: dict[str, int | None] = {}
    for column in (*columns, *optional):
        if header.count(_fold(column)) > 1:
            raise UserError(f"{name} has two columns named {column!r}. Remove or rename one.")
        positions[column] = header.index(_fold(column)) if _fold(column) in header else None

    rows = []
    for line, cells in _records(text, delimiter, name):
        if line <= header_line or not any(map(_trim, cells)):
            continue
        if len(cells) == 1 < len(header) and cells[0].startswith(_REMARKS):
            continue
        if _fold(cells[0]) == header[0] and [_fold(cell) for cell in cells] == header:
            continue  # Two files were joined.
        if any(map(_trim, cells[len(header) :])):
            raise UserError(
                f"{name}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                f"Put double quotes around text that contains {delimiter!r}."
            )
        rows.append(Row(positions, cells, line))
    return rows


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
        groups.setdefault(_fold(label), []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def _trim(cell: str) -> str:
    return cell.strip() if cell.isascii() else _PADDING.sub("", cell)


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _trim(text)).casefold().split())


def _decode(data: bytes, name: str) -> str:
    if data.startswith(_WORKBOOKS):
        raise UserError(f"{name} is a workbook or an archive. Save it as CSV and give that file.")
    encodings = [encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)][:1]
    if not encodings and (start := data[:4096]).count(0) > len(start) / 16:
        encodings = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding).rstrip("\x1a\0")  # DOS marks the end of a file so.
        except UnicodeDecodeError as error:
            # Part UTF-8 and part not: either reading would garble some of the names.
            if encoding == "utf-8" and _mostly_utf8(data):
                line = data.count(b"\n", 0, error.start) + 1
                raise UserError(
                    f"{name} is UTF-8, but its line {line} is not. Retype the accented letters "
                    "there, and save it as CSV UTF-8."
                ) from None
            continue
        if (nul := text.find("\0")) >= 0:
            line = text.count("\n", 0, nul) + 1
            raise UserError(f"{name}, line {line}: a NUL character. Remove it, or save as CSV.")
        return text
    raise UserError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text. Save it as CSV UTF-8.")


def _mostly_utf8(data: bytes) -> bool:
    """Whether it has as many valid UTF-8 letters beyond ASCII as invalid bytes."""
    text = data.decode("utf-8", "replace")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd")


def _unwrapped(text: str, name: str, columns: Sequence[str]) -> str:
    """A spreadsheet that took each line for one cell saves it in quotes. Take those off."""
    if wrapped := re.match(rf'"([^"\r\n]*[{DELIMITERS}][^"\r\n]*)"[\r\n]', text):
        cells = re.split(f"[{DELIMITERS}]", wrapped[1])
        if len(columns) > 1 and set(map(_fold, columns)) <= set(map(_fold, cells)):
            records = [cells for _, cells in _records(text, "\x1f", name)]
            return "\n".join("".join(record) for record in records)
    return text


def _find_header(text: str, name: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, line and folded cells of the first row that names every column."""
    wanted = {_fold(column) for column in columns}
    lines = io.StringIO(text[: 2**20], newline="")
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN_ROWS), start=1):
        for delimiter in DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            if wanted <= set(header := [_fold(cell) for cell in cells]):
                return delimiter, number, header
    start = text.strip()[:80].splitlines()
    found = f"It starts with {start[0]!r}" if start else "It is empty"
    raise UserError(
        f"{name} has no header row with the columns {', '.join(columns)}. "
        f"{found}. Make its first line: {','.join(columns)}"
    )


def _records(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line it starts on."""
    # Typed files put spaces outside the quotes, which the csv module would take for text.
    parts = re.compile(
        rf'(?:^|(?<=[{delimiter}\r\n])) *("(?:[^"]|"")*+") *(?=[{delimiter}\r\n]|\Z)'
    )
    if '" ' in text or ' "' in text:
        text = parts.sub(r"\1", text)
    # Strict, because an unclosed quote would otherwise swallow the rows after it.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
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
