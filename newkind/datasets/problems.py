"""Why a file, a row or a box is not packed."""

from enum import StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    """A kind of problem. The value is what a summary calls it."""

    # There is nothing to pack.
    NOT_AN_IMAGE = "not an image"
    VIDEO = "a video"
    HIDDEN_FOLDER = "a hidden or system folder"
    NO_LABEL = "no label"
    PREDICTION = "a model's prediction, not a label"
    NOT_LISTED = "in no annotation file"
    NO_BOX = "no box"
    LOW_SCORE = "a low score"
    CROWD = "a crowd, not one object"
    # Something was meant to be packed, and is lost.
    MISSING = "a missing image"
    AMBIGUOUS_NAME = "a name that fits two files"
    UNREADABLE = "an unreadable image"
    SEVERAL_LABELS = "several labels"
    BAD_ANNOTATION = "an unreadable annotation"
    BAD_BOX = "a box that does not fit its image"
    OTHER_SHAPE = "a shape that cannot be cut out"


_LOSSES = {
    Cause.MISSING,
    Cause.AMBIGUOUS_NAME,
    Cause.UNREADABLE,
    Cause.SEVERAL_LABELS,
    Cause.BAD_ANNOTATION,
    Cause.BAD_BOX,
    Cause.OTHER_SHAPE,
}


class Problem(NamedTuple):
    cause: Cause
    reason: str  # for skipped.csv

    @property
    def is_loss(self) -> bool:
        """Too many losses stop packing."""
        return self.cause in _LOSSES


NO_BOX = Problem(Cause.NO_BOX, "it has no box")
NO_SUCH_FILE = Problem(Cause.MISSING, "there is no such file")


class Skip(NamedTuple):
    """A file or row that holds nothing to pack."""

    path: str
    problem: Problem

    @property
    def reason(self) -> str:
        return self.problem.reason


class Broken(NamedTuple):
    """An item that was meant to be packed, and cannot be."""

    path: str
    label: str | None
    problem: Problem

    @property
    def reason(self) -> str:
        return self.problem.reason
