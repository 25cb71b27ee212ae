"""A box in an image, and the name of the item that it is."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

_FRAGMENT = re.compile(r"(.+)#xywh=(\d+),(\d+),(\d+),(\d+)", re.DOTALL)

Point = tuple[float, float]
Corners = tuple[Point, Point, Point, Point]  # of a tilted rectangle, clockwise from its top left


class Box(NamedTuple):
    """In pixels of the upright image, from its top left corner."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def within(cls, box: Sequence[float], size: tuple[int, int]) -> "Box | None":
        """x, y, width, height in whole pixels, cut to an image of `size`. None if none are left."""
        x, y, width, height = box
        if not all(map(math.isfinite, box)):
            return None
        left, right = (round(min(max(edge, 0), size[0])) for edge in (x, x + width))
        top, bottom = (round(min(max(edge, 0), size[1])) for edge in (y, y + height))
        return cls(left, top, right - left, bottom - top) if right > left and bottom > top else None


def item_name(path: str, box: Box | None) -> str:
    """`frame.jpg#xywh=10,20,30,40` for a box, as in W3C Media Fragments; else the path."""
    return path if box is None else f"{path}#xywh={','.join(map(str, box))}"


def split_name(name: str) -> tuple[str, Box | None]:
    """The image's path and the box, from what `item_name` gave."""
    match = _FRAGMENT.fullmatch(name)
    return (match[1], Box(*map(int, match.groups()[1:]))) if match else (name, None)
