"""What packing notes about a picture while it has it decoded."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from newkind.core.images import Picture

LEAST_SIDE = 64  # decode at least this large for `measure`
COLOUR_CELLS = 4  # along each side of the colour thumbnail
COLOUR_BYTES = 3 * COLOUR_CELLS**2

# Flags.
MEASURED = 1
BLANK = 2
HALF_MISSING = 4
HAS_COLOURS = 8

_SIDE = 32
_BLANK_RANGE = 2  # of 255
_MISSING_SHARE = 1 / 3
_FREQUENCIES = np.cos(np.pi * np.outer(np.arange(1, 9), np.arange(_SIDE) + 0.5) / _SIDE)
_TAG = ExifTags.Base


class Traits(NamedTuple):
    time: float | None = None  # seconds since 1970 on the camera's clock
    camera: str = ""
    hash: int = 0
    flags: int = 0
    colours: bytes = bytes(COLOUR_BYTES)  # a tiny RGB thumbnail, since the hash is colour-blind


def measure(picture: Picture) -> Traits:
    thumbnail = picture.image.resize((_SIDE, _SIDE), Image.Resampling.BOX)
    colours = thumbnail.reduce(_SIDE // COLOUR_CELLS).tobytes()
    small = np.asarray(thumbnail)
    time, camera = _capture(picture.exif)
    flags = MEASURED | HAS_COLOURS
    channels = small.reshape(-1, 3).T.copy()
    if np.ptp(channels, axis=1).max() <= _BLANK_RANGE:
        return Traits(time, camera, 0, flags | BLANK, colours)
    if _half_missing(small):
        flags |= HALF_MISSING
    return Traits(time, camera, _perceptual_hash(small), flags, colours)


def _perceptual_hash(small: np.ndarray) -> int:
    """pHash (Zauner, 2010): which of the 8 x 8 lowest cosine terms are over their median."""
    terms = (_FREQUENCIES @ (small @ np.ones(3)) @ _FREQUENCIES.T).ravel().round(3)
    return int.from_bytes(np.packbits(terms > np.sort(terms)[31]).tobytes(), "big")


def _half_missing(small: np.ndarray) -> bool:
    """One flat colour covers an end of the picture. A backdrop or padding reaches both ends."""
    depth = math.ceil(_MISSING_SHARE * _SIDE)
    across = small.swapaxes(0, 1)
    return any(
        rows[:depth].tobytes() == rows[0, 0].tobytes() * (depth * _SIDE)
        and (rows[-1] != rows[0, 0]).any(1).mean() > 0.5
        for rows in (small, small[::-1], across, across[::-1])
    )


def _capture(exif: dict[int, object]) -> tuple[float | None, str]:
    if not exif:
        return None, ""

    def text(tag: int) -> str:
        return str(exif.get(tag, "")).partition("\0")[0].strip()

    camera = " ".join(filter(None, map(text, (_TAG.Make, _TAG.Model, _TAG.BodySerialNumber))))
    # Not the plain DateTime: editors set it, so a batch of exports would look like one burst.
    try:
        taken = datetime.strptime(text(_TAG.DateTimeOriginal)[:19], "%Y:%m:%d %H:%M:%S")
    except ValueError:
        return None, camera
    digits = text(_TAG.SubsecTimeOriginal)
    fraction = float(f"0.{digits}") if digits.isdecimal() else 0
    return taken.replace(tzinfo=UTC).timestamp() + fraction, camera
