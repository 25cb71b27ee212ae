"""From `--labelled` and `--unlabelled` to the list of images to pack."""

import functools
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.datasets import sources
from newkind.datasets.sources import Skip

_TABLE_EXTENSIONS = {".csv", ".tsv", ".txt"}
_UNNAMED_CLUSTER = re.compile(r"new-\d{3,}")


class Item(NamedTuple):
    """An image to pack."""

    path: str  # its name in every output
    label: str | None
    url: str
    stamp: str = ""
    secret: bool = False  # the url would give away the class of an unlabelled image
    render: Callable[[], bytes] | None = None  # for an image that is not a file
    group: str = ""


@dataclass
class Inputs:
    items: list[Item] = field(default_factory=list)
    left_out: list[Skip] = field(default_factory=list)  # not images, so not counted as broken
    notes: list[str] = field(default_factory=list)


def collect(
    labelled: str, unlabelled: str, *, exclude: Sequence[str] = (), keep_going: bool = False
) -> Inputs:
    """List both sides. Neither takes images from inside the other, or from `exclude`."""
    labelled, unlabelled = storage.resolve(labelled), storage.resolve(unlabelled)
    if _identity(labelled) == _identity(unlabelled):
        raise UserError(
            f"--labelled and --unlabelled are both {labelled}. Give two folders; one may lie "
            "inside the other."
        )
    pile, groups = _pile(unlabelled, [labelled, *exclude])
    if _is_table(labelled):
        inputs = _from_table(labelled, unlabelled)
        pile.images = _not_listed(pile.images, inputs)
    else:
        inputs = _from_class_folders(labelled, [unlabelled, *exclude])
    if not pile.images:
        found = f", only files such as {pile.others[0].path!r}" if pile.others else ""
        raise UserError(
            f"There is no unlabelled image in {unlabelled}{found}. Give a folder of images to sort."
        )
    inputs.notes += check_labels({item.label or "" for item in inputs.items}, keep_going)
    inputs.items += [
        Item(path, None, url, stamp, group=groups.get(path, "")) for path, url, stamp in pile.images
    ]
    inputs.left_out += pile.others
    return inputs


def _pile(location: str, exclude: Sequence[str]) -> tuple[sources.Listing, dict[str, str]]:
    """The unlabelled images, and the group of each path."""
    if sources.extension(storage.shown(location)) not in _TABLE_EXTENSIONS:
        return sources.scan(location, exclude), {}
    rows = [row for row in _read_rows(location, ["path"]) if row["path"]]
    finder = _Finder(location, str(Path.cwd()), [row["path"] for row in rows[:200]])
    found = {
        sources.Source(_portable(row["path"]), *finder.find(row.verbatim("path"), row["path"]))
        for row in rows
    }
    return sources.Listing(sorted(found)), {_portable(row["path"]): row["group"] for row in rows}


def check_labels(labels: set[str], keep_going: bool) -> list[str]:
    """Refuse labels whose meaning is unclear; with `keep_going`, return notes about them."""
    if reserved := sorted(filter(_UNNAMED_CLUSTER.fullmatch, labels)):
        raise UserError(
            f"The class name {reserved[0]!r} has the form kept for classes that nobody has named "
            "yet. Rename that class."
        )
    notes = [
        f"The labels {' and '.join(map(repr, group))} differ only in case or spacing."
        for group in tables.lookalikes(labels)
    ]
    if notes and not keep_going:
        raise UserError(
            f"{' '.join(notes[:5])} If they mean one class, spell them alike. If they are "
            "different classes, add --keep-going."
        )
    return notes


def _identity(location: str) -> str:
    return location if storage.is_remote(location) else os.path.realpath(location)


def _is_table(location: str) -> bool:
    if storage.is_remote(location):
        return sources.extension(storage.shown(location)) in _TABLE_EXTENSIONS
    if not Path(location).exists():
        raise UserError(
            f"{location} does not exist. Give --labelled a folder with a subfolder for each "
            "class, or a CSV file with the columns path,label."
        )
    return not Path(location).is_dir()


def _from_class_folders(root: str, exclude: Sequence[str]) -> Inputs:
    listing = sources.scan(root, exclude)
    inputs = Inputs(left_out=listing.others)
    for image in listing.images:
        folder, inside, _ = image.path.partition("/")
        if inside:
            # macOS spells accents apart from their letters; the class is the same.
            label = unicodedata.normalize("NFC", folder)
            inputs.items.append(Item(image.path, label, image.url, image.stamp))
        else:
            inputs.left_out.append(Skip(image.path, "in the labelled folder, but in no class"))
    if not inputs.items:
        raise UserError(
            f"There is no labelled image in {root}. Put each class's images in a subfolder named "
            "after it (cat/1.jpg, dog/2.jpg), or give a CSV file with the columns path,label."
        )
    if len(labels := {item.label for item in inputs.items}) == 1:
        inner = {item.path.split("/")[1] for item in inputs.items if item.path.count("/") > 1}
        if len(inner) > 1:
            inputs.notes.append(
                f"The only class is {labels.pop()!r}. If its {len(inner)} subfolders are the "
                "classes, give that folder as --labelled."
            )
    return inputs


def _from_table(location: str, unlabelled: str) -> Inputs:
    rows = _read_rows(location, ["path", "label"])
    finder = _Finder(location, unlabelled, [row["path"] for row in rows[:200]])
    inputs = Inputs()
    items: dict[tuple[str, str], Item] = {}
    for row in rows:
        where = f"line {row.line} of {storage.shown(location)}"
        label = unicodedata.normalize("NFC", row["label"])
        if not row["path"]:
            raise UserError(f"There is no path on {where}. Add one, or delete the row.")
        if not label:
            inputs.left_out.append(Skip(row["path"], f"no label on {where}"))
            continue
        url, stamp = finder.find(row.verbatim("path"), row["path"])
        items.setdefault(
            (url, label), Item(_portable(row["path"]), label, url, stamp, group=row["group"])
        )
    if not items:
        raise UserError(f"{storage.shown(location)} has no row with a label. Add some.")
    inputs.items = list(items.values())
    return inputs


def _read_rows(location: str, columns: Sequence[str]) -> list[tables.Row]:
    if not storage.is_remote(location):
        return tables.read_table(Path(location), columns, ["group"])
    try:
        data = storage.read(location, tables.MAX_BYTES)
    except OSError as error:
        raise UserError(
            f"Cannot read {storage.shown(location)}: {storage.describe(error)}. Check the address."
        ) from error
    return tables.parse_table(data, storage.shown(location), columns, ["group"])


def _not_listed(pile: list[sources.Source], inputs: Inputs) -> list[sources.Source]:
    """A table may label some files of the pile itself. Those are then not unlabelled."""
    folder = functools.cache(_identity)

    def place(url: str) -> tuple[str, str]:
        parent, name = os.path.split(url)
        return folder(parent), name

    listed = {place(item.url) for item in inputs.items}
    rest = [image for image in pile if place(image.url) not in listed]
    if both := [image.path for image in pile if place(image.url) in listed]:
        inputs.notes.append(
            f"{len(both):,} of the labelled files lie in the unlabelled folder, such as "
            f"{both[0]!r}. They count as labelled only."
        )
        # A row without a label is then simply an unlabelled image.
        names = {image.path for image in rest}
        inputs.left_out = [s for s in inputs.left_out if _portable(s.path) not in names]
    return rest


def _portable(path: str) -> str:
    return path if storage.is_remote(path) else posixpath.normpath(path.replace("\\", "/"))


class _Finder:
    """Finds the files that a table names, though it may come from another system."""

    def __init__(self, table: str, unlabelled: str, sample: Sequence[str]) -> None:
        self._names = functools.cache(self._list)
        if storage.is_remote(table):
            address, mark, query = table.partition("?")
            self._base = address.rpartition("/")[0] + mark + query
            return
        # One folder for the whole table: choosing row by row could mix up equal names.
        bases = [str(Path(table).parent), str(Path.cwd())]
        bases += [] if storage.is_remote(unlabelled) else [unlabelled]
        paths = [_portable(path) for path in sample if not storage.is_remote(path)]
        self._base = max(
            bases, key=lambda base: sum(sources.stamp_at(Path(base, p)) != "" for p in paths)
        )

    def find(self, verbatim: str, trimmed: str) -> tuple[str, str]:
        """The file's location and stamp. A missing file is left for the reader to report."""
        path = _portable(trimmed)
        if storage.is_remote(path):
            return storage.resolve(path), ""
        if storage.is_remote(self._base):
            return storage.join(self._base, path), ""
        for spelling in (path, verbatim):
            if stamp := sources.stamp_at(file := Path(self._base, spelling)):
                return os.path.normpath(file), stamp
        file = Path(self._base, path)
        if not PureWindowsPath(path).drive:
            file = self._respelt(file)
        return os.path.normpath(file), sources.stamp_at(file)

    def _respelt(self, file: Path) -> Path:
        """The one file that differs from `file` only in ways that Windows or macOS ignore."""
        found = Path(file.anchor)
        for part in file.parts[1:]:
            matches = self._names(found).get(_loosely(part), [])
            found /= matches[0] if len(matches) == 1 else part
        return found

    @staticmethod
    def _list(folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        try:
            for entry in folder.iterdir():
                names.setdefault(_loosely(entry.name), []).append(entry.name)
        except OSError:
            pass
        return names


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
