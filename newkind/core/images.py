"""From a file's bytes to the pixels that the model sees. Training and serving both come here."""

import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from newkind.core import image_checks as checks
from newkind.core.boxes import Box, Corners
from newkind.core.colour import mend_png_key, to_srgb
from newkind.core.image_checks import JPEG_END, JPEG_START, MAX_PIXELS, ImageError, ImageTooLarge
from newkind.core.levels import Levels, open_raster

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
MAX_ASPECT = 2  # a canvas keeps this much of a panorama

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # about junk metadata
logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # the same
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Picture(NamedTuple):
    image: Image.Image
    exif: dict[int, object]  # by tag number
    levelled: bool = False  # the levels decided how it looks


def decode(
    data: bytes,
    min_side: int | None = None,
    *,
    max_pixels: int = MAX_PIXELS,
    levels: Levels | None = None,
    allow_partial: bool = False,
) -> Image.Image:
    """The first frame as a viewer shows it: upright, sRGB, on white where it is transparent.

    Args:
        min_side: a large image may come back reduced, its short side no smaller than this.
        allow_partial: take a JPEG whose lower part is missing, as stored shards may hold one.

    Raises:
        ImageError: the bytes are at fault.
        MemoryError: they may not be.
    """
    return read_picture(
        data, min_side, max_pixels=max_pixels, levels=levels, allow_partial=allow_partial
    ).image


def read_picture(
    data: bytes,
    min_side: int | None = None,
    *,
    max_pixels: int = MAX_PIXELS,
    levels: Levels | None = None,
    allow_partial: bool = False,
) -> Picture:
    """`decode`, with what the file says about itself."""
    with explained(data, "image"):
        raster = levels and open_raster(data, max_pixels, levels.bands)
        if levels and raster and levels.applies_to(raster):
            exif: dict[int, object] = {ExifTags.Base.Orientation: raster.orientation}
            return Picture(_shown(levels.render(raster), exif, min_side), exif, levelled=True)

    try:
        image = _load(data, min_side, max_pixels)
    except ImageTooLarge:
        raise
    except ImageError:
        if not data.startswith(JPEG_START) or checks.jpeg_ends_early(data):
            raise
        # The picture is whole. Only its end marker is missing.
        image = _load(checks.jpeg_picture(data) + JPEG_END, min_side, max_pixels)
    with explained(data, _format(image), 8 * image.width * image.height):
        if _format(image) == "JPEG" and not allow_partial:
            _require_whole_jpeg(data, image)
        exif = read_exif(image)  # after loading, which already turns a TIFF
        return Picture(_shown(image, exif, min_side), exif)


def _load(data: bytes, min_side: int | None, max_pixels: int) -> Image.Image:
    with explained(data, "image", 16 * math.prod(checks.webp_size(data))):
        image = _open(data, max_pixels)
    with explained(data, _format(image), 8 * image.width * image.height):
        if min_side and _format(image) == "JPEG":
            image.draft(None, (min_side, min_side))
        mend_png_key(image)
        image.load()
    return image


def _format(image: Image.Image) -> str:
    return "JPEG" if image.format == "MPO" else str(image.format)


def _require_whole_jpeg(data: bytes, image: Image.Image) -> None:
    """libjpeg shows mid-grey where it has no data, so only such a last pixel costs a check."""
    last_pixel = np.atleast_1d(np.asarray(image.getpixel((-1, -1))))
    is_grey = np.isin(last_pixel, (127, 128)).all()
    if (is_grey and checks.jpeg_ends_early(data)) or checks.jpeg_is_zero_filled(data):
        raise ImageError("the JPEG is damaged: its data end before its picture does")


def upright_size(data: bytes, levels: Levels | None = None) -> tuple[tuple[int, int], object]:
    """The width and height that `decode` gives, and the EXIF orientation that it applied."""
    if not data.startswith(JPEG_START):
        picture = read_picture(data, levels=levels)
        return picture.image.size, picture.exif.get(ExifTags.Base.Orientation, 1)
    with explained(data, "JPEG"):
        image = _open(data, MAX_PIXELS)
    orientation = read_exif(image).get(ExifTags.Base.Orientation, 1)
    return (image.height, image.width) if orientation in (5, 6, 7, 8) else image.size, orientation


def crop(image: Image.Image, box: Sequence[float]) -> Image.Image:
    """The part of a decoded image that an x, y, width, height box covers."""
    inside = Box.within(box, image.size)
    if inside is None:
        raise ImageError(
            f"the box {','.join(f'{value:g}' for value in box)} covers no pixel of the "
            f"{image.width} x {image.height} image"
        )
    return image.crop((inside.x, inside.y, inside.x + inside.width, inside.y + inside.height))


def crop_turned(image: Image.Image, corners: Corners) -> Image.Image:
    """The part of a decoded image that a tilted rectangle covers, turned upright."""
    top_left, top_right, bottom_right, bottom_left = corners
    size = (round(math.dist(top_left, top_right)), round(math.dist(top_left, bottom_left)))
    checks.check_size(*size, MAX_PIXELS)
    quad = (*top_left, *bottom_left, *bottom_right, *top_right)
    return image.transform(
        size, Image.Transform.QUAD, quad, Image.Resampling.BICUBIC, fillcolor=_PADDING
    )


@contextmanager
def explained(data: bytes, kind: str, working_bytes: int = 0) -> Iterator[None]:
    """Turn whatever a decoder raises, which is nearly every type, into a reason."""
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:
        message = " ".join(str(error).split())[:200]
        if any(word in message.lower() for word in ("truncated", "end of file")):
            raise ImageError(f"the {kind} is cut off after {len(data):,} bytes") from error
        try:  # libjpeg and libwebp report a failed allocation as they report bad data
            np.empty(working_bytes, np.uint8)
        except MemoryError:
            raise MemoryError(f"too little memory to decode the {kind}") from error
        raise ImageError(f"the {kind} is damaged: {message}") from error


def _open(data: bytes, max_pixels: int) -> ImageFile.ImageFile:
    """Read the header only."""
    if not data:
        raise ImageError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise ImageError("it is a Git LFS pointer, not the image: run `git lfs pull`")
    checks.check_cost(data, max_pixels)
    try:
        image = Image.open(io.BytesIO(data), formats=list(FORMATS))
    except UnidentifiedImageError:
        raise ImageError(
            "not a JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC or PPM image, "
            "or its header is damaged"
        ) from None
    except Image.DecompressionBombError:
        raise ImageTooLarge(f"the image is over the limit of {max_pixels:,} pixels") from None
    checks.check_size(*image.size, max_pixels)
    return image


def _shown(image: Image.Image, exif: dict[int, object], min_side: int | None) -> Image.Image:
    turn = _UPRIGHT.get(exif.get(ExifTags.Base.Orientation, 1))
    shown = to_srgb(image, max(1, min(image.size) // min_side) if min_side else 1)
    shown = shown.copy() if shown is image and turn is None else shown
    shown.info = {}  # or saving it would write the orientation and the profile again
    return shown if turn is None else shown.transpose(turn)


def read_exif(image: Image.Image) -> dict[int, object]:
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
    levels: Levels | None = None

    @model_serializer(mode="wrap")
    def _without_absent_levels(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Model ids and cache keys hash this. A return type would replace the JSON schema."""
        return {key: value for key, value in serialize(self).items() if value is not None}

    def canvas(
        self, data: bytes, *, max_pixels: int = MAX_PIXELS, allow_partial: bool = True
    ) -> np.ndarray:
        """uint8 [H, W, 3], larger than `size` both ways: what training takes its crops from."""
        # Twice the size needed, so that the bicubic filter decides the result, not the shortcut.
        image = decode(
            data,
            2 * self.side,
            max_pixels=max_pixels,
            levels=self.levels,
            allow_partial=allow_partial,
        )
        return self._framed(image)

    def prepare(
        self,
        data: bytes,
        *,
        box: Sequence[float] | None = None,
        max_pixels: int = MAX_PIXELS,
        allow_partial: bool = False,
    ) -> np.ndarray:
        """uint8 [size, size, 3]: the model's input, for the image or for a box in it."""
        if box is not None:
            return self.prepare_boxes(data, [box], max_pixels=max_pixels)[0]
        return self.centre(self.canvas(data, max_pixels=max_pixels, allow_partial=allow_partial))

    def prepare_boxes(
        self, data: bytes, boxes: Sequence[Sequence[float]], *, max_pixels: int = MAX_PIXELS
    ) -> list[np.ndarray]:
        """`prepare` for each x, y, width, height box, decoding once."""
        image = decode(data, max_pixels=max_pixels, levels=self.levels)
        return [self.prepare_decoded(crop(image, box)) for box in boxes]

    def prepare_decoded(self, image: Image.Image) -> np.ndarray:
        """`prepare` for what `decode` or `crop` gave: the same pixels as from its PNG file."""
        return self.centre(self._framed(_shown(image, {}, 2 * self.side)))

    def centre(self, canvas: np.ndarray) -> np.ndarray:
        top, left = ((extent - self.size) // 2 for extent in canvas.shape[:2])
        return np.ascontiguousarray(canvas[top : top + self.size, left : left + self.size])

    @property
    def side(self) -> int:
        """Of a canvas, the shorter."""
        return max(self.size + 1, int(self.size / self.crop_fraction))

    def _framed(self, image: Image.Image) -> np.ndarray:
        if self.framing == "centre":
            return np.array(_fill(image, self.side))
        return np.array(_fit(image, self.size, self.side))


def _fill(image: Image.Image, side: int) -> Image.Image:
    """Scale the short side to `side`."""
    short = min(image.size)
    width, height = (min(extent, MAX_ASPECT * short) for extent in image.size)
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
