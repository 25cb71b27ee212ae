"""Finding items by what they show, and by path, folder, capture date and table columns."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np

from newkind.core.boxes import split_name
from newkind.core.errors import UserError
from newkind.core.tables import fold
from newkind.datasets.dataset import Dataset
from newkind.datasets.details import read_columns, read_details
from newkind.features.vectors import Indices, Mask
from newkind.review.words import ReviewWords, Words
from newkind.runs.run import Run
from newkind.runs.shard_rows import shard_rows

MAX_OFFERED = 300  # values that a filter offers to choose from. Any other can be typed
_PATH_LIKE = re.compile(r"[0-9/._]")


@dataclass(frozen=True)
class Filters:
    folder: str = ""  # with its subfolders
    since: date | None = None  # by the camera's clock; both days are included
    until: date | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # title -> the cell that it must have


class Hits(NamedTuple):
    items: Indices  # best match first
    by_words: bool  # all items were ranked by what they show, so the last ones do not match


class Search:
    """Case, spacing and the direction of slashes never matter."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def find(self, items: Indices, text: str, filters: Filters, words: Words) -> Hits:
        """Those of `items` that pass the filters and match the text."""
        items = items[self._passes(filters)[items]]
        wanted = _plain(text)
        if not (wanted and isinstance(words, ReviewWords) and words.can_search):
            return Hits(self._by_path(items, wanted), by_words=False)
        if _PATH_LIKE.search(wanted):
            by_path = self._by_path(items, wanted)
            if len(by_path) and (" " not in wanted or wanted in self._paths[by_path[0]]):
                return Hits(by_path, by_words=False)
        ranked = words.rank(items, text)
        in_path = self._path_says(ranked, wanted)
        return Hits(np.concatenate([ranked[in_path], ranked[~in_path]]), by_words=True)

    def _path_says(self, items: Indices, wanted: str) -> Mask:
        """Whether the path has the text as whole words: `can/1.jpg` has "can", `scan.jpg` not."""
        whole = re.compile(rf"(?<![^\W\d_]){re.escape(wanted)}(?![^\W\d_])")
        paths = (self._paths[item] for item in items.tolist())
        return np.array([wanted in path and bool(whole.search(path)) for path in paths], bool)

    def _by_path(self, items: Indices, wanted: str) -> Indices:
        """Those of `items` whose path matches, best first.

        An item matches if its path holds every word. A whole path or file name comes first, then
        a match within the file's name, and then one in its folders.
        """
        words = wanted.split()
        matches = []
        for item in items.tolist():
            path = self._paths[item]
            if all(word in path for word in words):
                name = path.rpartition("/")[2]
                matches.append((wanted not in (path, name), wanted not in name, path, item))
        return np.array([item for *_, item in sorted(matches)], np.int64)

    @cached_property
    def folders(self) -> list[str]:
        """The folders of the pile that hold the most items."""
        items = self._run.items
        paths = (split_name(items.paths[item])[0] for item in np.flatnonzero(items.in_pile))
        return _commonest(folder for path in paths for folder in _parents(path))

    @property
    def has_dates(self) -> bool:
        return not np.isnat(self._days).all()

    @cached_property
    def column_values(self) -> dict[str, list[str]]:
        """Each column's title, and its commonest cells."""
        return {title: _commonest(cells) for title, cells in self._columns.items()}

    def _passes(self, filters: Filters) -> np.ndarray:
        """[N] booleans. An item with no date fails a filter on dates."""
        passes = np.ones(len(self._paths), bool)
        folder = _plain(filters.folder).strip("/")
        if folder:
            passes &= [path.lstrip("/").startswith(f"{folder}/") for path in self._paths]
        if filters.since:
            passes &= self._days >= np.datetime64(filters.since)
        if filters.until:
            passes &= self._days <= np.datetime64(filters.until)
        for title, value in filters.columns.items():
            cells = self._column(title)
            spellings = {cell for cell in set(cells) if fold(cell) == fold(value)}
            passes &= [cell in spellings for cell in cells]
        return passes

    def _column(self, title: str) -> np.ndarray:
        for known, cells in self._columns.items():
            if fold(known) == fold(title):
                return cells
        titles = ", ".join(map(repr, self._columns)) or "none"
        raise UserError(f"There is no column {title[:200]!r}. This run's extra columns: {titles}.")

    @cached_property
    def _paths(self) -> list[str]:
        return [_plain(split_name(name)[0]) for name in self._run.items.paths]

    @cached_property
    def _days(self) -> np.ndarray:
        """[N] the day of capture, or NaT."""
        seconds = np.full(len(self._paths), np.nan)
        for dataset, items, rows in self._shards:
            seconds[items] = read_details(dataset).times[rows]
        return np.floor(seconds).astype("datetime64[s]").astype("datetime64[D]")

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        """Title -> [N] strings."""
        columns: dict[str, np.ndarray] = {}
        for dataset, items, rows in self._shards:
            for title, cells in read_columns(dataset).items():
                column = columns.setdefault(title, np.full(len(self._paths), "", object))
                column[items] = np.array(cells, object)[rows]
        return columns

    @cached_property
    def _shards(self) -> list[tuple[Dataset, Indices, Indices]]:
        """Each round's shards, the items that are in them, and their rows there."""
        images = self._run.images
        if images is None:
            return []
        rows = shard_rows(self._run)
        found: list[tuple[Dataset, Indices, Indices]] = []
        for first_row, dataset in [(0, images)] if isinstance(images, Dataset) else images.parts:
            items = np.flatnonzero((rows >= first_row) & (rows < first_row + len(dataset)))
            found.append((dataset, items, rows[items] - first_row))
        return found


def _plain(path: str) -> str:
    return fold(path.replace("\\", "/"))


def _parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]


def _commonest(values: Iterable[str]) -> list[str]:
    counts = Counter(value for value in values if value)
    return sorted(value for value, _ in counts.most_common(MAX_OFFERED))
