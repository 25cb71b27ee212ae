"""Pictures of the four colours that the test models know. Importing this needs no torch."""

import io

import numpy as np
from PIL import Image

from newkind.core.card import unnamed_label

SIZE = 16
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 200, 60),
    unnamed_label(2): (40, 60, 220),
    unnamed_label(3): (230, 220, 50),
}
LABELS = tuple(COLOURS)
OLD_CLASSES = 2


def pixels(count: int, seed: int = 0) -> np.ndarray:
    """uint8 [count, SIZE, SIZE, 3]; image i is a noisy shade of colour i % 4."""
    random = np.random.default_rng(seed)
    colours = np.array(list(COLOURS.values()))[np.arange(count) % len(COLOURS)]
    shades = colours + random.normal(0, 12, (count, 3))
    noise = random.normal(0, 8, (count, SIZE, SIZE, 3))
    return (shades[:, None, None] + noise).clip(0, 255).astype(np.uint8)


def picture(colour: str | tuple[int, ...], format: str = "JPEG", size: int = 40) -> bytes:
    """A file of one colour, given by its label or as RGB."""
    file = io.BytesIO()
    Image.new("RGB", (size, size), COLOURS.get(colour, colour)).save(file, format)
    return file.getvalue()


def half_missing_jpegs() -> list[bytes]:
    """A photo cut in the middle: as it is, with an end marker, and filled up with zeros."""
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).save(file, "JPEG")
    half = file.getvalue()[: file.tell() // 2]
    return [half, half + b"\xff\xd9", half + bytes(len(half))]
