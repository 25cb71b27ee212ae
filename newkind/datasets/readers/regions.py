"""From a shape as a file gives it to pixels of the upright image."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from newkind.core.boxes import Box, Corners, Point
from newkind.datasets.problems import Cause, Problem

BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
SHARES = (1.0, 1.0)  # the frame of a shape that is given in shares of the image's sides

_SAME_SHAPE = 0.02  # how much two aspect ratios may differ
_ROUNDING_PIXELS = 1.5  # how far a rectangle's corners may be off
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height


class Region(NamedTuple):
    """A box or a polygon, in the units of its file."""

    points: tuple[Point, ...]
    frame: Point | None = None  # the width and height that the file takes the image to have
    degrees: float = 0  # turned clockwise, about its centre
    about_corner: bool = False  # turned about its first point instead

    @classmethod
    def of(cls, values: Sequence, form: BoxFormat, frame: Sequence | None = None) -> "Region":
        a, b, c, d = map(float, values)
        if form != "xyxy" and min(c, d) < 0:
            c = d = 0  # which covers no pixel
        left, top, right, bottom = {
            "xywh": (a, b, a + c, b + d),
            "xyxy": (a, b, c, d),
            "cxcywh": (a - c / 2, b - d / 2, a + c / 2, b + d / 2),
        }[form]
        return cls.around((left, top, right, top, right, bottom, left, bottom), frame)

    @classmethod
    def around(cls, outline: Sequence, frame: Sequence | None) -> "Region":
        """A polygon, given as x, y, x, y..."""
        numbers = list(map(float, outline))
        if not numbers or not math.isfinite(sum(numbers)):
            raise ValueError("its coordinates are not numbers")
        points = tuple(zip(numbers[::2], numbers[1::2], strict=True))
        width, height = (float(side or 0) for side in frame or (0, 0))
        return cls(points, (width, height) if width > 0 and height > 0 else None)

    def turned(self, degrees: float | str | None, *, about_corner: bool = False) -> "Region":
        angle = float(degrees or 0)
        if not math.isfinite(angle):
            raise ValueError("its rotation is not a number")
        return self._replace(degrees=angle, about_corner=about_corner)


class Placed(NamedTuple):
    box: Box  # upright, around the whole shape
    corners: Corners | None  # where the shape is a tilted rectangle


def place(region: Region, size: tuple[int, int], orientation: object) -> Placed | Problem:
    """The image may have been resized since the shape was drawn, or shown without its EXIF turn."""
    frame = region.frame or size
    drawn_sideways = frame != SHARES and not _same_shape(frame, size)
    if drawn_sideways and not (orientation in _SIDEWAYS and _same_shape(frame, size[::-1])):
        return Problem(
            Cause.BAD_BOX,
            f"its box is for an image of {frame[0]:g} x {frame[1]:g}, and it is "
            f"{size[0]} x {size[1]}",
        )

    points = list(region.points)
    if region.frame:
        width, height = size[::-1] if drawn_sideways else size
        points = [(x / frame[0] * width, y / frame[1] * height) for x, y in points]
    if region.degrees:
        points = _turn(points, region.degrees, region.about_corner)
    if drawn_sideways:
        points = [_upright(point, size, orientation) for point in points]

    xs, ys = zip(*points, strict=True)
    extent = (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
    box = Box.within(extent, size)
    if box is None:
        return Problem(
            Cause.BAD_BOX,
            f"its box {','.join(f'{number:g}' for number in extent)} covers no pixel of the "
            f"{size[0]} x {size[1]} image (--no-boxes packs whole images)",
        )
    return Placed(box, _tilted_rectangle(points, size))


def _same_shape(a: Sequence[float], b: Sequence[float]) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=_SAME_SHAPE)


def _turn(points: Sequence[Point], degrees: float, about_corner: bool) -> list[Point]:
    # As complex numbers with y downwards, a positive angle turns clockwise.
    numbers = [complex(*point) for point in points]
    pivot = numbers[0] if about_corner else sum(numbers) / len(numbers)
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    turned = [pivot + (number - pivot) * turn for number in numbers]
    return [(number.real, number.imag) for number in turned]


def _upright(point: Point, size: tuple[int, int], orientation: object) -> Point:
    y, x = point
    if orientation in (6, 7):
        x = size[0] - x
    if orientation in (7, 8):
        y = size[1] - y
    return x, y


def _tilted_rectangle(points: Sequence[Point], size: tuple[int, int]) -> Corners | None:
    """Its corners, clockwise from the one that the smallest turn brings to the top left."""
    if len(points) != 4:
        return None
    a, b, c, d = points
    sides_match = math.dist((a[0] + c[0], a[1] + c[1]), (b[0] + d[0], b[1] + d[1]))
    diagonals_match = abs(math.dist(a, c) - math.dist(b, d))
    if max(sides_match, diagonals_match) > 2 * _ROUNDING_PIXELS:
        return None
    is_upright = min(abs(b[0] - a[0]), abs(b[1] - a[1])) <= _ROUNDING_PIXELS
    is_thin = min(math.dist(a, b), math.dist(b, c)) < 1
    if is_upright or is_thin or math.dist(a, c) > 2 * math.hypot(*size):
        return None

    is_clockwise = (b[0] - a[0]) * (c[1] - b[1]) > (b[1] - a[1]) * (c[0] - b[0])
    if not is_clockwise:
        b, d = d, b
    orders = [(a, b, c, d), (b, c, d, a), (c, d, a, b), (d, a, b, c)]
    return max(orders, key=lambda order: (order[1][0] - order[0][0]) / math.dist(*order[:2]))
