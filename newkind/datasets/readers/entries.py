"""What every reader takes and gives: `read(document) -> Iterable[Entry]`."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from pydantic import BaseModel, PositiveInt, ValidationError

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.datasets import sources
from newkind.datasets.problems import Cause, Problem
from newkind.datasets.readers.regions import BoxFormat, Region

FormatName = Literal[
    "folders", "table", "coco", "yolo", "voc", "cvat", "label-studio", "labelme", "megadetector"
]
Author = Literal["person", "model", "unknown"]

_JSON_LINES = (".jsonl", ".ndjson")


class Reading(BaseModel, frozen=True, extra="forbid"):
    """How the user wants the inputs read. Each field is a flag of `pack`."""

    format: FormatName | Sequence[FormatName] = ()  # chooses where several recognise a folder
    annotations: bool | None = None  # whether a folder's annotation files are read; None: detect
    class_depth: PositiveInt | Literal["leaf"] | None = None
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    box_columns: Sequence[str] = ()
    box_format: BoxFormat | None = None
    boxes: bool = True
    images: str | None = None  # the folder of the images that an annotation file names
    encoding: str | None = None
    classes: Sequence[str] = ()  # real classes, whatever their names look like
    no_label: Sequence[str] = ()
    min_confidence: float | None = None
    accept_predictions: float | None = None  # the least score at which a prediction is a label
    scale: tuple[float, float] | Literal["auto"] | None = None
    bands: Sequence[int] = ()

    @classmethod
    def of(cls, values: Mapping[str, Any] | None) -> "Reading":
        try:
            return cls(**values or {})
        except ValidationError as error:
            problem = error.errors()[0]
            flag = flag_of(str(problem["loc"][0]))
            raise UserError(f"{flag} is {problem['input']!r}: {problem['msg']}.") from None

    @property
    def formats(self) -> Sequence[str]:
        return [self.format] if isinstance(self.format, str) else self.format


def flag_of(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


@dataclass
class Usage:
    """What a reader used and what it passed over, so that nothing is ignored in silence."""

    flags: set[str] = field(default_factory=set)  # fields of `Reading`
    columns: dict[str, str] = field(default_factory=dict)  # "label" -> "species"
    ignored: set[str] = field(default_factory=set)  # columns, attributes and kinds of annotation
    remarks: set[str] = field(default_factory=set)  # sentences for the summary
    guessed_label_column: bool = False  # it has no usual title, and was the only one left

    def add(self, other: "Usage") -> None:
        self.flags |= other.flags
        self.columns |= other.columns
        self.ignored |= other.ignored
        self.remarks |= other.remarks
        self.guessed_label_column |= other.guessed_label_column


@dataclass
class Document:
    """An annotation file, and how to read it."""

    url: str
    name: str  # short, since it reaches skipped.csv and the report
    labelled: bool  # False where its classes are ignored
    reading: Reading
    usage: Usage = field(default_factory=Usage)

    @property
    def extension(self) -> str:
        return sources.extension(self.name)

    def data(self) -> bytes:
        try:
            return storage.read(self.url, tables.MAX_BYTES)
        except OSError as error:
            raise UserError(
                f"Cannot read {self.name}: {storage.describe(error)}. Check the path."
            ) from error

    def text(self) -> str:
        self.usage.flags.add("encoding")
        return tables.table_text(self.data(), self.name, self.reading.encoding)

    @cached_property
    def json(self) -> Any:
        """The parsed content, which is a list for JSON Lines. None for another kind of file."""
        if self.extension == ".json":
            return self._parsed(self.text(), self.name)
        if self.extension not in _JSON_LINES:
            return None
        lines = enumerate(re.split(r"\r\n?|\n", self.text()), 1)
        return [self._parsed(line, f"Line {n} of {self.name}") for n, line in lines if line.strip()]

    @cached_property
    def xml(self) -> ElementTree.Element:
        """The root element. An empty one for another kind of file."""
        if self.extension != ".xml":
            return ElementTree.Element("")
        try:
            return ElementTree.fromstring(self.text() if self.reading.encoding else self.data())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise UserError(f"{self.name} is not XML: {error}. Export it again.") from error

    @staticmethod
    def _parsed(text: str, name: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{name} is not JSON: {error}. Export it again.") from error


class Entry(NamedTuple):
    """What a file says of one image, or of one box."""

    file: str  # as it is written there
    label: str = ""  # likewise
    region: Region | None = None
    group: str = ""
    where: str = ""  # such as "line 5 of labels.csv"
    problem: Problem | None = None
    score: float | None = None  # a model's confidence
    author: Author = "unknown"  # of the label
    columns: str = ""  # a table's other cells, as a JSON object

    def failing(self, cause: Cause, reason: str) -> "Entry":
        return self._replace(problem=Problem(cause, reason))


def with_labels(entry: Entry, labels: Iterable[object], document: Document) -> Entry:
    """An item has one class."""
    names = sorted(set(map(str, labels))) if document.labelled else []
    if len(names) > 1:
        return entry.failing(Cause.SEVERAL_LABELS, f"it has several labels: {', '.join(names)}")
    return entry._replace(label="".join(names))


def label_among(usual: str, attributes: Mapping[str, object], document: Document) -> str:
    """A shape's class: its own label, or the attribute that --label-column names."""
    wanted = document.reading.label_column
    if not (wanted and document.labelled):
        document.usage.ignored.update(attributes)
        return usual
    label = ""
    for name, value in attributes.items():
        if tables.fold(name) == tables.fold(wanted):
            document.usage.flags.add("label_column")
            document.usage.columns["label"] = name
            label = "" if value is None else str(value).strip()
        else:
            document.usage.ignored.add(name)
    return label
