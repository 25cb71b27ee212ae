"""What every reader takes and gives: `read(document, reading) -> Iterable[Entry]`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from newkind.core import storage, tables
from newkind.core.errors import UserError

BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
SHARES = (1.0, 1.0)  # the frame of a box that is given in shares of the image's sides
NO_BOX = "it has no box"


class Reading(BaseModel, frozen=True, extra="forbid"):
    """What the user settles where the inputs are not plain. Each field is a flag of `pack`."""

    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    box_columns: Sequence[str] = ()
    box_format: BoxFormat | None = None
    boxes: bool = True
    annotations: bool | None = None  # whether a folder's annotation files are read; None: guess
    images: str | None = None  # the folder of the images that the labelled file names
    encoding: str | None = None
    classes: Sequence[str] = ()  # real classes, whatever their names look like
    no_label: Sequence[str] = ()
    min_confidence: float | None = None
    scale: tuple[float, float] | Literal["auto"] | None = None
    bands: Sequence[int] = ()

    @classmethod
    def of(cls, values: Mapping[str, Any] | None) -> "Reading":
        try:
            return cls(**values or {})
        except ValidationError as error:
            problem = error.errors()[0]
            flag = str(problem["loc"][0]).replace("_", "-")
            raise UserError(f"--{flag} is {problem['input']!r}: {problem['msg']}.") from None


class Document(NamedTuple):
    """An annotation file."""

    url: str
    labelled: bool  # False where its classes are ignored

    @property
    def name(self) -> str:
        return storage.shown(self.url)

    def data(self) -> bytes:
        try:
            return storage.read(self.url, tables.MAX_BYTES)
        except OSError as error:
            raise UserError(
                f"Cannot read {self.name}: {storage.describe(error)}. Check the path."
            ) from error

    def text(self, reading: Reading) -> str:
        return tables.table_text(self.data(), self.name, reading.encoding)


class Region(NamedTuple):
    """A box as a file gives it."""

    x: float
    y: float
    width: float
    height: float
    frame: tuple[float, float] | None = None  # the size that the file takes the image to have

    @classmethod
    def of(cls, values: Sequence, form: BoxFormat, frame: Sequence | None = None) -> "Region":
        a, b, c, d = map(float, values)
        if not math.isfinite(a + b + c + d):
            raise ValueError(f"the box {list(values)} is not four numbers")
        size = (float(frame[0] or 0), float(frame[1] or 0)) if frame else (0, 0)
        box = {
            "xywh": (a, b, c, d),
            "xyxy": (min(a, c), min(b, d), abs(c - a), abs(d - b)),
            "cxcywh": (a - c / 2, b - d / 2, c, d),
        }[form]
        return cls(*box, size if size[0] > 0 and size[1] > 0 else None)

    @classmethod
    def around(cls, outline: Sequence, frame: Sequence | None) -> "Region":
        """The box of a polygon, given as x, y, x, y..."""
        xs, ys = list(map(float, outline[::2])), list(map(float, outline[1::2]))
        return cls.of((min(xs), min(ys), max(xs), max(ys)), "xyxy", frame)


class Entry(NamedTuple):
    """What a file says of one image, or of one box."""

    file: str  # as it is written there
    label: str = ""  # likewise
    region: Region | None = None
    group: str = ""
    where: str = ""  # such as "line 5 of labels.csv"
    skipped: str = ""  # why there is nothing to pack
    lost: str = ""  # why it cannot be packed, though it was meant to be


def with_labels(entry: Entry, labels: Sequence[object], document: Document) -> Entry:
    """An item has one class."""
    names = sorted(set(map(str, labels))) if document.labelled else []
    if len(names) > 1:
        return entry._replace(lost=f"it has several labels: {', '.join(names)}")
    return entry._replace(label="".join(names))
