"""Truth files, and pairing their rows with a model's answers."""

import posixpath
import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from newkind.core.boxes import Box, item_name, split_name
from newkind.core.errors import UserError
from newkind.core.tables import Row, iter_table, path_key
from newkind.datasets.inputs import collect

_ANY_SIZE = (2**31, 2**31)
_JOIN = "answers JOIN truth USING (name)"


def spelling(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())  # macOS decomposes folder names


def read_truth(file: Path) -> dict[str, str]:
    """Item name -> true label, in memory. A row with no label says nothing about its item."""
    with pairing() as pairs:
        pairs.add_truth(file, boxes=True)
        classes = dict(pairs.database.execute("SELECT name, label FROM truth ORDER BY rowid"))
    # Box columns may only describe a whole image's subject, as in a table of birds.
    paths = Counter(split_name(name)[0] for name in classes)
    return {p: c for name, c in classes.items() if paths[p := split_name(name)[0]] == 1} | classes


def truth_by_name(file: Path, names: Iterable[str]) -> dict[str, str]:
    """The true class of those of the named items that the file has."""
    with pairing() as pairs:
        for name in names:
            pairs.add("answers", path_key(name), name)
        pairs.add_truth(file, boxes=pairs.has_boxes())
        pairs.align("the folder of images", file)
        return dict(pairs.database.execute(f"SELECT answers.label, truth.label FROM {_JOIN}"))


class Pairing:
    """The tables `answers` and `truth`, of labels by item name. They may not fit in memory."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        for table in ("answers", "truth"):
            database.execute(f"CREATE TABLE {table} (name PRIMARY KEY, label)")

    def add(self, table: str, name: str, label: str) -> str:
        """Return the label that `name` has now: this one, or one that it was given before."""
        execute = self.database.execute
        if execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", (name, label)).rowcount:
            return label
        return execute(f"SELECT label FROM {table} WHERE name = ?", [name]).fetchone()[0]

    def add_truth(self, file: Path, *, boxes: bool) -> None:
        """From a table; or from class folders or an annotation file, as `--labelled` takes them."""
        if file.is_dir() or file.suffix.lower() in (".json", ".jsonl", ".xml"):
            with collect(str(file), None) as inputs:
                for item in inputs.items:
                    if item.label:
                        self.add("truth", path_key(item.path), spelling(item.label))
            return
        for row in iter_table(file, ("path", "label"), Box._fields if boxes else ()):
            if not (label := spelling(row["label"])):
                continue
            name = name_of(row, file) if boxes else path_key(row["path"])
            if (before := self.add("truth", name, label)) != label:
                raise UserError(
                    f"{file}, line {row.line}: {row['path']!r} is {label!r} here and "
                    f"{before!r} further up. Keep one of the two rows."
                )

    def has_boxes(self) -> bool:
        return self._any("answers WHERE name LIKE '%#xywh=%'")

    def align(self, answers: object, truth: object) -> None:
        """Make the paths meet, where one side starts them from a higher folder.

        The arguments are what a message calls the two sides.
        """
        if self._any(_JOIN):
            return
        ends = {
            table: self.database.execute(f"SELECT min(name), max(name) FROM {table}").fetchone()
            for table in ("answers", "truth")
        }
        ours, theirs = (_shared_folder(first or "", last or "") for first, last in ends.values())
        if f"/{ours}".endswith(f"/{theirs}") or f"/{theirs}".endswith(f"/{ours}"):
            for table, folder in (("answers", ours), ("truth", theirs)):
                self.database.executescript(
                    f"""CREATE TABLE shorter (name PRIMARY KEY, label);
                    INSERT INTO shorter SELECT substr(name, {len(folder) + 1}), label FROM {table};
                    DROP TABLE {table};
                    ALTER TABLE shorter RENAME TO {table}"""
                )
        if not self._any(_JOIN):
            ours, theirs = (repr(first) if first else "no rows" for first, _ in ends.values())
            raise UserError(
                f"No image is in both files: {answers} has {ours}, and {truth} has {theirs}. "
                "Give the truth for these images, with paths relative to the same folder."
            )

    def counts(self) -> list[tuple[str, str, int]]:
        """Each true class, answer, and number of items with both."""
        query = f"SELECT truth.label, answers.label, count(*) FROM {_JOIN} GROUP BY 1, 2"
        return self.database.execute(query).fetchall()

    def only_in(self, table: str, other: str) -> tuple[int, str | None]:
        """How many names `other` lacks, and the first of them."""
        names = f"{table} WHERE name NOT IN (SELECT name FROM {other})"
        return self.database.execute(f"SELECT count(*), min(name) FROM {names}").fetchone()

    def _any(self, rows: str) -> bool:
        return bool(self.database.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchone())


@contextmanager
def pairing() -> Iterator[Pairing]:
    with closing(sqlite3.connect("")) as database:  # with no name, it is a temporary file
        yield Pairing(database)


def name_of(row: Row, file: Path) -> str:
    """The item that a row stands for: its image, or a box if it has all four of its cells."""
    path = path_key(row["path"])
    if not all(row[field] for field in Box._fields):
        return path
    try:
        box = Box.within([_number(row[field]) for field in Box._fields], _ANY_SIZE)
    except ValueError:
        box = None
    if box is None:
        cells = ", ".join(row[field] for field in Box._fields)
        raise UserError(
            f"{file}, line {row.line}: {cells} is no box. Give x, y, width and height in pixels, "
            "with no mark between thousands."
        )
    return item_name(path, box)


def _number(cell: str) -> float:
    """A comma marks decimals, unless it may mark thousands: then the cell is no number."""
    return float(cell if re.search(r"\d,\d{3}$", cell) else cell.replace(",", "."))


def _shared_folder(first: str, last: str) -> str:
    """The folders that all paths between these start with, up to and with the last slash."""
    start = posixpath.commonprefix([first, last])
    return start[: start.rfind("/") + 1]
