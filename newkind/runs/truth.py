"""Truth files, and pairing their rows with a model's predictions."""

import posixpath
import sys
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from newkind.core.boxes import Box, item_name, split_name
from newkind.core.errors import UserError
from newkind.core.tables import Row, iter_table, parse_number, path_key
from newkind.datasets.inputs import read_classes

_ANY_SIZE = (2**31, 2**31)
_ANNOTATION_SUFFIXES = (".json", ".jsonl", ".xml")


def spelling(label: str) -> str:
    """One spelling for a class (macOS decomposes accents), and one string for all its rows."""
    return sys.intern(unicodedata.normalize("NFC", label.strip()))


def read_truth(file: Path) -> dict[str, str]:
    """Item name -> true class. A row with no label says nothing about its item."""
    classes = _read(file, boxes=True)
    # Box columns may only describe a whole image's subject, as in a table of birds.
    rows_of_image = Counter(split_name(name)[0] for name in classes)
    by_image = {split_name(name)[0]: label for name, label in classes.items()}
    return {path: label for path, label in by_image.items() if rows_of_image[path] == 1} | classes


def truth_by_name(file: Path, names: Iterable[str]) -> dict[str, str]:
    """The true class of those of the named items that the file has."""
    names_by_key = {path_key(name): name for name in names}
    classes = truth_for(file, names_by_key, "the folder of images")
    return {name: classes[key] for key, name in names_by_key.items() if key in classes}


def truth_for(file: Path, names: Collection[str], origin: object) -> dict[str, str]:
    """All of a truth file, with its paths starting from the same folder as `names`.

    Args:
        names: of the predicted items, as `path_key` spells them.
        origin: where those come from, for a message.

    Raises:
        UserError: the file has none of the items.
    """
    classes = _read(file, boxes=any(split_name(name)[1] for name in names))
    if any(name in classes for name in names):
        return classes

    ours = _shared_folder(names)
    theirs = _shared_folder(classes)
    if f"/{ours}".endswith(f"/{theirs}") or f"/{theirs}".endswith(f"/{ours}"):
        moved = {ours + name.removeprefix(theirs): label for name, label in classes.items()}
        if any(name in moved for name in names):
            return moved
    raise UserError(
        f"No image is in both files: {origin} has {_example(names)}, and {file} has "
        f"{_example(classes)}. Give the truth for these images, with paths relative to the same "
        "folder."
    )


def name_of(row: Row, file: Path) -> str:
    """The item that a row stands for: its image, or a box if it has all four of its cells."""
    path = path_key(row["path"])
    cells = [row[field] for field in Box._fields]
    if not all(cells):
        return path
    try:
        box = Box.within([parse_number(cell) for cell in cells], _ANY_SIZE)
    except ValueError:
        box = None
    if box is None:
        raise UserError(
            f"{file}, line {row.line}: {', '.join(cells)} is not a box. Give x, y, width and "
            "height in pixels, with no mark between thousands."
        )
    return item_name(path, box)


def _read(file: Path, *, boxes: bool) -> dict[str, str]:
    """From a table; or from class folders or an annotation file, as `--labelled` takes them."""
    if file.is_dir() or file.suffix.lower() in _ANNOTATION_SUFFIXES:
        return {path_key(name): spelling(label) for name, label in read_classes(str(file)).items()}

    classes: dict[str, str] = {}
    for row in iter_table(file, ("path", "label"), Box._fields if boxes else ()):
        label = spelling(row["label"])
        if not label:
            continue
        name = name_of(row, file) if boxes else path_key(row["path"])
        if classes.setdefault(name, label) != label:
            raise UserError(
                f"{file}, line {row.line}: {row['path']!r} is {label!r} here and "
                f"{classes[name]!r} further up. Keep one of the two rows."
            )
    return classes


def _shared_folder(names: Collection[str]) -> str:
    """The folders that all of these paths start with, up to and with the last slash."""
    start = posixpath.commonprefix(list(names))
    return start[: start.rfind("/") + 1]


def _example(names: Collection[str]) -> str:
    return repr(min(names)) if names else "no rows"
