"""From a file's bytes to the pixels that the model sees. Training and serving both come here."""

import io
import warnings
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from pydantic import BaseModel, Field

from newkind.core.colour import mend_png_key, to_srgb

MAX_PIXELS = 120_000_000
MAX_SIDE = 100_000  # Pillow spends memory on each row, however short

# Pillow opens far more than these, some of it by running other programs.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
EXTENSIONS: frozenset[str] = frozenset(e for group in FORMATS.values() for e in group)

_UPRIGHT: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAIN_TAGS = (ExifTags.Base.Orientation, ExifTags.Base.Make, ExifTags.Base.Model)
_PADDING = (124, 116, 104)  # ImageNet's mean colour, which backbones normalise to zero
_MAX_ASPECT = 2  # a canvas keeps this much of a panorama

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # about junk metadata
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class ImageError(ValueError):
    """The bytes are not a usable image. The message is the reason, for a person to read."""


class ImageTooLarge(ImageError):
    """The image has more pixels than the limit. Nothing was decoded."""


class Picture(NamedTuple):
    image: Image.Image
    exif: dict[int, object]  # by tag number


def decode(
    data: bytes, min_side: int | None = None, *, max_pixels: int = MAX_PIXELS
) -> Image.Image:
    """The first frame as a viewer shows it: upright, sRGB, on white where it is transparent.

    With `min_side`, a large image may come back reduced, its short side no smaller than that.
    """
    return read_picture(data, min_side, max_pixels=max_pixels).image


def read_picture(
    data: bytes, min_side: int | None = None, *, max_pixels: int = MAX_PIXELS
) -> Picture:
    """`decode`, with what the file says about itself."""
    kind = "image"
    try:
        image = _open(data, max_pixels)
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        if min_side and kind == "JPEG":
            image.draft(None, (min_side, min_side))
        mend_png_key(image)
        image.load()
        exif = _exif(image)  # after loading, which already turns a TIFF
        turn = _UPRIGHT.get(exif.get(ExifTags.Base.Orientation, 1))
        shrink = max(1, min(image.size) // min_side) if min_side else 1
        shown = to_srgb(image, shrink)
    except ImageError:
        raise
    except Exception as error:  # Pillow's decoders raise nearly every type on damaged input
        if any(word in str(error).lower() for word in ("truncated", "end of file")):
            raise ImageError(f"the {kind} is cut off after {len(data):,} bytes") from error
        raise ImageError(f"the {kind} is damaged: {' '.join(str(error).split())[:200]}") from error
    shown = shown.copy() if shown is image and turn is None else shown
    shown.info = {}  # or saving it would write the orientation and the profile again
    return Picture(shown if turn is None else shown.transpose(turn), exif)


def _open(data: bytes, max_pixels: int) -> ImageFile.ImageFile:
    """Read the header only."""
    if not data:
        raise ImageError("the file is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=list(FORMATS))
    except UnidentifiedImageError:
        raise ImageError(
            "not a JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC or PPM image, "
            "or its header is damaged"
        ) from None
    except Image.DecompressionBombError:
        raise ImageTooLarge(f"the image is over the limit of {max_pixels:,} pixels") from None
    if image.width * image.height > max_pixels:
        raise ImageTooLarge(
            f"the image is {image.width:,} x {image.height:,}, "
            f"over the limit of {max_pixels:,} pixels"
        )
    if max(image.size) > MAX_SIDE:
        raise ImageTooLarge(f"a side of the image is over the limit of {MAX_SIDE:,} pixels")
    return image


def _exif(image: Image.Image) -> dict[int, object]:
    tags: dict[int, object] = {}
    with suppress(Exception):  # viewers show a picture whose EXIF is junk as it is stored
        exif = image.getexif()
        tags |= {tag: exif[tag] for tag in _MAIN_TAGS if tag in exif}
        tags = exif.get_ifd(ExifTags.IFD.Exif) | tags
    return tags


class Preprocessing(BaseModel, frozen=True):
    """How an image becomes the model's square input."""

    size: int = Field(gt=0)
    framing: Literal["centre", "whole"] = "centre"
    crop_fraction: float = Field(default=0.875, gt=0, le=1)

    def canvas(self, data: bytes, *, max_pixels: int = MAX_PIXELS) -> np.ndarray:
        """uint8 [H, W, 3], larger than `size` both ways: what training takes its crops from."""
        side = max(self.size + 1, int(self.size / self.crop_fraction))
        # Twice the size needed, so that the bicubic filter decides the result, not the shortcut.
        image = decode(data, 2 * side, max_pixels=max_pixels)
        framed = _fill(image, side) if self.framing == "centre" else _fit(image, self.size, side)
        return np.array(framed)

    def prepare(self, data: bytes, *, max_pixels: int = MAX_PIXELS) -> np.ndarray:
        """uint8 [size, size, 3]: the model's input."""
        return self.centre(self.canvas(data, max_pixels=max_pixels))

    def centre(self, canvas: np.ndarray) -> np.ndarray:
        top, left = ((extent - self.size) // 2 for extent in canvas.shape[:2])
        return np.ascontiguousarray(canvas[top : top + self.size, left : left + self.size])


def _fill(image: Image.Image, side: int) -> Image.Image:
    """Scale the short side to `side`."""
    short = min(image.size)
    width, height = (min(extent, _MAX_ASPECT * short) for extent in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.resize(
        (width * side // short, height * side // short),
        Image.Resampling.BICUBIC,
        box=(left, top, left + width, top + height),
    )


def _fit(image: Image.Image, size: int, side: int) -> Image.Image:
    """Scale the long side to `size`, in the middle of a square of `side`."""
    width, height = (max(1, round(extent * size / max(image.size))) for extent in image.size)
    margin = (side - size) // 2
    square = Image.new("RGB", (side, side), _PADDING)
    square.paste(
        image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=8),
        (margin + (size - width) // 2, margin + (size - height) // 2),
    )
    return square
