"""A box in an image, and the name of the item that it is."""

import re
from typing import NamedTuple

_FRAGMENT = re.compile(r"(.+)#xywh=(\d+),(\d+),(\d+),(\d+)", re.DOTALL)


class Box(NamedTuple):
    """In pixels of the upright image, from its top left corner."""

    x: int
    y: int
    width: int
    height: int


def item_name(path: str, box: Box | None) -> str:
    """`frame.jpg#xywh=10,20,30,40` for a box, as in W3C Media Fragments; else the path."""
    return path if box is None else f"{path}#xywh={','.join(map(str, box))}"


def split_name(name: str) -> tuple[str, Box | None]:
    """The image's path and the box, from what `item_name` gave."""
    match = _FRAGMENT.fullmatch(name)
    return (match[1], Box(*map(int, match.groups()[1:]))) if match else (name, None)
