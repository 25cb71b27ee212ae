"""What each route takes: its query if it is a GET, and its JSON body if it is a POST."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from newkind.core.boxes import Box
from newkind.review.views import Order, Show

MAX_PAGE = 1000
MAX_SIDE = 8192

Id = Annotated[int, Field(ge=0)]


class Page(BaseModel):
    count: int = Field(default=10, ge=0)


class Listing(BaseModel):
    label: str | None = None  # only this class
    candidate: int | None = Field(default=None, ge=1)  # only this candidate
    burst: Id | None = None  # only this item's burst
    show: Show = "all"
    order: Order = "typical"
    like: Id | None = None  # order by likeness to this item instead
    near: str | None = None  # or by likeness to what a person gave this class


class Ids(BaseModel):
    ids: Annotated[list[Id], BeforeValidator(lambda text: text.split(","))] = Field(
        max_length=MAX_PAGE
    )


class Picture(BaseModel):
    id: Id
    side: int = Field(default=MAX_SIDE, ge=16, le=MAX_SIDE)


class Verdict(BaseModel):
    id: Id | None = None
    path: str | None = None
    x: int | None = None
    y: int | None = None
    width: int | None = None
    height: int | None = None
    label: str | None  # null takes a decision back

    @model_validator(mode="after")
    def _names_an_item(self) -> Self:
        if self.id is None and self.path is None:
            raise ValueError("give a path or an id")
        return self

    @property
    def box(self) -> Box | None:
        numbers = [n for n in (self.x, self.y, self.width, self.height) if n is not None]
        return Box(*numbers) if len(numbers) == len(Box._fields) else None


class Verdicts(BaseModel):
    decisions: list[Verdict] = Field(min_length=1)
    sample: bool = False  # they answer all of a page of /api/sample


class Undo(BaseModel):
    step: int | None = None  # refuse unless the review still stands here


class OneClass(BaseModel):
    label: str


class Rename(OneClass):
    name: str


class TwoClasses(OneClass):
    other: str
