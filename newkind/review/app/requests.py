"""The queries and bodies that the routes take."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from newkind.core.boxes import Box
from newkind.review import views

Id = Annotated[int, Field(ge=0)]
Show = Literal[views.Show, "earlier"]


class Message(BaseModel):
    # A limit also makes pydantic refuse text that is not valid Unicode.
    model_config = ConfigDict(use_attribute_docstrings=True, str_max_length=10_000)


class PartOfPile(Message):
    label: str | None = None
    """Only this class."""
    show: Show = "all"
    """`labelled` gives the training labels. All others are parts of the pile."""


class ListQuery(PartOfPile):
    candidate: int | None = Field(default=None, ge=1)
    """Only this one of the candidates in /api/state, counted from 1."""
    burst: Id | None = None
    """Only the burst of this item."""
    order: views.Order = "typical"
    like: Id | None = None
    """Order by likeness to this item."""
    near: str | None = None
    """Order by likeness to this class."""


class SearchQuery(PartOfPile):
    text: str = ""
    """What the images show, or a part of their path."""
    folder: str = ""
    """Only this folder and its subfolders."""
    since: date | None = None
    """The first day of capture."""
    until: date | None = None
    """The last day of capture."""
    where: list[Annotated[str, Field(pattern="=")]] = []
    """`column=value`, for an extra column of the table that the images came from."""
    count: int = Field(default=20, ge=0)
    """How many of the matches to describe in `images`."""


class ItemAnswer(Message):
    """An item, by its `id` or by its `path` and any box, with either a `label` or a `not`."""

    id: Id | None = None
    path: str | None = None
    x: int | None = None
    y: int | None = None
    width: int | None = None
    height: int | None = None
    label: str | None = None
    """The item's class. Null takes back all that was decided on the item."""
    rejected: str | None = Field(default=None, alias="not")
    """A class that the item is not in."""
    predicted: str | None = None
    """In a spot check: the class that /api/sample gave, if decisions were made since."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.id is None and self.path is None:
            raise ValueError("give a path or an id")
        if self.rejected is None and "label" not in self.model_fields_set:
            raise ValueError('give a "label" or a "not"')
        if self.rejected is not None and self.label is not None:
            raise ValueError('give a "label" or a "not", in an entry each')
        return self

    @property
    def box(self) -> Box | None:
        numbers = [n for n in (self.x, self.y, self.width, self.height) if n is not None]
        return Box(*numbers) if len(numbers) == len(Box._fields) else None


class Decisions(Message):
    decisions: list[ItemAnswer] = Field(min_length=1)
    sample: bool = False
    """They answer a whole page of /api/sample, and count for the estimate."""
    keep_decided: bool = False
    """Leave items that already have a person's label as they are."""
    create: list[str] | None = None
    """The only labels that may make a new class. By default any may."""


class OneClass(Message):
    label: str


class Rename(OneClass):
    name: str
    merge: bool | None = None
    """True refuses a new name, and false refuses the name of another class."""


class TwoClasses(OneClass):
    other: str


class HalfAnswer(Message):
    name: str
    ids: list[Id]
    """The images that belong in this half."""
    rejected: list[Id] = Field(default=[], alias="not")
    """Those that were shown in it, and do not."""


class Split(OneClass):
    halves: list[HalfAnswer] = Field(min_length=2, max_length=2)


class Dismissal(Message):
    ids: list[Id] = Field(min_length=1)
    """The candidate's items."""


class Undo(Message):
    step: int | None = None
    """Refuse unless this is still the last step."""


class Revert(Message):
    step: int


class PublishOptions(Message):
    step: int | None = None
    """Refuse unless this is still the last step, as in the preview."""
    accept_worse: bool = False
    """Publish even if the preview's verdict is `worse`."""
