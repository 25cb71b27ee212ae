"""A run's items with their original images, in order of path, kept on disk and not in memory."""

import itertools
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import Image

from newkind.core import storage
from newkind.core.boxes import Box, split_name
from newkind.core.errors import UserError
from newkind.core.images import ImageError, crop, decode
from newkind.datasets.dataset import Dataset, NoShards
from newkind.runs.assignments import Assignment
from newkind.runs.run import Run

CACHE_KIB = 32_000


@dataclass(frozen=True)
class Selection:
    """Which items to take, and where their folders are if they have moved since packing."""

    with_labelled: bool = False
    labelled: str | None = None
    unlabelled: str | None = None
    with_junk: bool = True


class Frame(NamedTuple):
    """An image, with its one item or its boxes."""

    path: str
    labelled: bool
    url: str | None  # None if it never was a file of its own, as in an archive
    items: list[tuple[Assignment, Box | None]]

    @property
    def has_boxes(self) -> bool:
        return any(box for _, box in self.items)

    @property
    def advice(self) -> str:
        flag = "--labelled" if self.labelled else "--unlabelled"
        return f"Say where the folder of these images is now with {flag}."


class Items:
    def __init__(self, run: Path, selection: Selection, database: sqlite3.Connection) -> None:
        self.run = Run(run)
        self.results, self.card = self.run.results, self.run.card
        self.database, self._selection = database, selection
        self.count = self.junk = 0
        self.labels: dict[str, str] = {}  # those in use, with their status

    def load(self) -> None:
        columns = ", ".join(f'"{name}"' for name in ("labelled", "url", *Assignment._fields))
        self.database.execute(f"CREATE TABLE items ({columns})")
        values = ", ".join("?" * (2 + len(Assignment._fields)))
        self.database.executemany(f"INSERT INTO items VALUES ({values})", self._records())
        self.database.execute("CREATE INDEX by_path ON items (labelled, path)")

    def frames(self) -> Iterator[Frame]:
        """The pile, and then the labelled images."""
        records = self.database.execute("SELECT * FROM items ORDER BY labelled, path")
        named = ((record, *split_name(record[2])) for record in records)
        for (labelled, url, path), group in itertools.groupby(named, lambda n: (*n[0][:2], n[1])):
            items = [(Assignment(*record[2:]), box) for record, _, box in group]
            yield Frame(path, bool(labelled), url and os.fsdecode(url), items)

    def read(self, frame: Frame) -> bytes:
        """The whole image's file."""
        if frame.url is None and not frame.has_boxes:
            return self._dataset.read(frame.items[0][0].row)
        if frame.url is None:
            raise UserError(f"The shards hold only the boxes of {frame.path}. {frame.advice}")
        with reading(frame):
            return storage.read(frame.url)

    def crops(self, frame: Frame) -> list[Image.Image]:
        """The picture of each item, as the model saw it."""
        levels = self.card.preprocessing.levels
        with reading(frame):
            if frame.url is None:
                return [decode(self._dataset.read(a.row), levels=levels) for a, _ in frame.items]
            whole = decode(self.read(frame), levels=levels)
            return [crop(whole, box) if box else whole for _, box in frame.items]

    def require_originals(self, out: Path) -> None:
        """Check that the local files are all there, and that `out` is not among them."""
        missing, example, roots = 0, None, {}
        for frame in self.frames():
            if frame.url is None or storage.is_remote(frame.url):
                continue
            if not Path(frame.url).is_file():
                missing, example = missing + len(frame.items), example or frame
            if frame.labelled not in roots:
                depth = len(PurePosixPath(frame.path).parts)
                roots[frame.labelled] = Path(*Path(frame.url).parts[:-depth]).resolve()
        if example:
            raise UserError(
                f"{missing:,} of the {self.count:,} images are missing, such as {example.url}. "
                f"{example.advice}"
            )
        if (pile := roots.get(False)) and out.is_relative_to(pile):
            raise UserError(
                f"{out} is inside the pile, {pile}, where the next run would find every image "
                "twice. Choose an --out outside it."
            )

    def _records(self) -> Iterator[tuple[object, ...]]:
        chosen = self._selection
        sides = {False: chosen.unlabelled}
        if chosen.with_labelled or chosen.labelled:
            sides[True] = chosen.labelled
        for labelled, folder in sides.items():
            root = folder and storage.resolve(folder)
            for item in self.run.assignments(labelled=labelled, this_round=True):
                if item.junk and not chosen.with_junk:
                    self.junk += 1
                    continue
                url = storage.join(root, split_name(item.path)[0]) if root else self._source(item)
                self.count, self.labels[item.label] = self.count + 1, item.status
                yield labelled, url and os.fsencode(url), *item._replace(digest=0)

    def _source(self, item: Assignment) -> str | None:
        if item.row >= len(self._dataset) or self._dataset.path(item.row) != item.path:
            raise self._without_shards("have changed since this run")
        return self._dataset.source(item.row)

    @cached_property
    def _dataset(self) -> Dataset:
        try:
            return Dataset(self.results.shards)
        except NoShards as error:
            raise self._without_shards("are gone") from error

    def _without_shards(self, problem: str) -> UserError:
        return UserError(
            f"The shards in {storage.shown(self.results.shards)}, which say where the images are, "
            f"{problem}. Give the pile's folder with --unlabelled, and for the labelled images "
            "theirs with --labelled."
        )


@contextmanager
def open_items(run: Path, selection: Selection) -> Iterator[Items]:
    # With no name, SQLite keeps the database in a temporary file that no kill leaves behind.
    with closing(sqlite3.connect("")) as database:
        database.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
        items = Items(run, selection, database)
        items.load()
        yield items


@contextmanager
def reading(frame: Frame) -> Iterator[None]:
    """Name the image that has gone, or changed, since it was packed."""
    place = storage.shown(frame.url or frame.path)
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        reason = storage.describe(error)
        raise UserError(f"Cannot read {place}: {reason}. {frame.advice}") from error
    except ImageError as error:
        raise UserError(f"{place} has changed since packing: {error}. Restore it.") from error
