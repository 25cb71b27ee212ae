"""From a box as a file gives it to whole pixels of the upright image."""

import math

from newkind.core.boxes import Box
from newkind.datasets.readers.entries import SHARES, Region

_SAME_SHAPE = 0.02


def place(region: Region, size: tuple[int, int], orientation: object) -> Box | str:
    """The box, or why there is none. The image may have been resized since it was drawn."""
    x, y, width, height, frame = region
    if frame:
        x, y, width, height = x / frame[0], y / frame[1], width / frame[0], height / frame[1]
        if frame != SHARES and not _same_shape(frame, size):
            if orientation not in (5, 6, 7, 8) or not _same_shape(frame, size[::-1]):
                return (
                    f"its box is for an image of {frame[0]:g} x {frame[1]:g}, and it is "
                    f"{size[0]} x {size[1]}"
                )
            # Drawn by a tool that ignored the EXIF orientation.
            x, y, width, height = y, x, height, width
            x = 1 - x - width if orientation in (6, 7) else x
            y = 1 - y - height if orientation in (7, 8) else y
        x, y, width, height = x * size[0], y * size[1], width * size[0], height * size[1]
    return Box.within((x, y, width, height), size) or (
        f"its box {x:g},{y:g},{width:g},{height:g} covers no pixel of the {size[0]} x {size[1]} "
        "image (--no-boxes packs whole images)"
    )


def _same_shape(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=_SAME_SHAPE)
