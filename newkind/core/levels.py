"""Sensor data to a picture: which bands are shown, and which values are black and white."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, NamedTuple

import numpy as np
from PIL import ExifTags, Image
from pydantic import AfterValidator, BaseModel, PositiveInt

from newkind.core.image_checks import ImageError, ImageTooLarge, check_size

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_BANDS = {b"\0": 1, b"\2": 3, b"\6": 4}  # by colour type
_GDAL_NODATA = 42113


def _rising(scale: tuple[float, float]) -> tuple[float, float]:
    if not scale[0] < scale[1]:
        raise ValueError("black must be less than white")
    return scale


def _grey_or_colour(bands: tuple[int, ...]) -> tuple[int, ...]:
    if len(bands) not in (0, 1, 3):
        raise ValueError("give one band or three")
    return bands


Scale = Annotated[tuple[float, float], AfterValidator(_rising)]


class Raster(NamedTuple):
    """A file that may hold measurements and not colours, as its header describes it."""

    dtype: np.dtype
    bands: int
    read: Callable[[], np.ndarray]  # [H, W, bands]
    alpha: bool = False  # the last band is declared as transparency
    pages: bool = False  # another page of the same size follows, so it is no preview
    viewable: bool = True  # Pillow opens it
    orientation: int = 1
    nodata: float = math.nan


class Levels(BaseModel, frozen=True, allow_inf_nan=False):
    """One choice for a whole data set, kept in its manifest and in its model."""

    integers: Scale | None = None  # black and white, for samples of more than 8 bits
    floats: Scale | None = None
    bands: Annotated[tuple[PositiveInt, ...], AfterValidator(_grey_or_colour)] = ()  # from 1

    def scale_of(self, dtype: np.dtype) -> Scale | None:
        if dtype == np.uint8:
            return None
        return self.floats if dtype.kind == "f" else self.integers

    def applies_to(self, raster: Raster) -> bool:
        return bool(self.bands or self.scale_of(raster.dtype) or not raster.viewable)

    def shown_bands(self, raster: Raster) -> list[int]:
        """From 0."""
        if not self.bands or raster.bands == 1:
            return [0, 1, 2] if raster.bands >= 3 else [0]
        if max(self.bands) > raster.bands:
            raise ImageError(f"it has {raster.bands} bands, and band {max(self.bands)} is wanted")
        return [band - 1 for band in self.bands]

    def render(self, raster: Raster) -> Image.Image:
        """In 8 bits: grey or RGB, with its transparency unless bands are chosen."""
        values = raster.read()
        bands = self.shown_bands(raster)
        full = 1 if raster.dtype.kind == "f" else np.iinfo(raster.dtype).max
        black, white = self.scale_of(raster.dtype) or (0, full)
        planes = [_to_8_bits(values[..., band], black, white) for band in bands]
        if raster.alpha and not self.bands:
            planes.append(_to_8_bits(values[..., -1], 0, full))
        return Image.merge(("L", "LA", "RGB", "RGBA")[len(planes) - 1], planes)


def open_raster(data: bytes, max_pixels: int, bands: tuple[int, ...] = ()) -> Raster | None:
    """None for a file that can only be an ordinary picture. Pages count as bands if need be."""
    if data.startswith(_TIFF):
        return _open_tiff(data, max_pixels, max(bands, default=1))
    if data.startswith(b"\x89PNG") and data[25:26] in _PNG_BANDS:
        count = _PNG_BANDS[data[25:26]]
        deep = data[24] == 16
        if not deep and count < 4:
            return None
    elif data.startswith((b"P5", b"P2")):
        deep, count = True, 1
    else:
        return None
    image = Image.open(io.BytesIO(data), formats=["PNG", "PPM"])
    check_size(*image.size, max_pixels)
    if image.mode == "L":
        return None

    def read() -> np.ndarray:
        values = np.atleast_3d(np.asarray(image))
        return values.astype(np.uint16) << 8 | _low_bytes(data) if deep and count > 1 else values

    return Raster(np.dtype(np.uint16 if deep else np.uint8), count, read, alpha=count == 4)


def _low_bytes(png: bytes) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low."""
    image = Image.open(io.BytesIO(png), formats=["PNG"])
    image.tile = [image.tile[0]._replace(args=f"{image.mode};16L")]
    return np.asarray(image)


def _open_tiff(data: bytes, max_pixels: int, least_bands: int) -> Raster | None:
    import tifffile

    file = tifffile.TiffFile(io.BytesIO(data))
    page = file.pages.first
    kinds = tifffile.PHOTOMETRIC
    if page.photometric not in (kinds.MINISBLACK, kinds.RGB) or page.bitspersample < 8:
        return None
    if page.dtype is None or page.dtype.kind not in "uif":
        return None
    check_size(page.imagewidth, page.imagelength, max_pixels)
    part = file.series[0] if least_bands > page.samplesperpixel else page
    if max(part.nbytes, math.prod(page.chunks) * page.dtype.itemsize) > 8 * max_pixels:
        raise ImageTooLarge(f"its bands are over the limit of {8 * max_pixels:,} bytes")
    viewed = None
    with suppress(OSError, ValueError):
        viewed = Image.open(io.BytesIO(data), formats=["TIFF"])
    bands = part.size // (page.imagewidth * page.imagelength)
    # Pillow needs no further package for compressed files, and turns them upright itself.
    by_pillow = (
        viewed and bands == 1 and page.dtype in (np.uint16, np.float32) and file.byteorder == "<"
    )

    def read() -> np.ndarray:
        if by_pillow:
            return np.atleast_3d(np.asarray(viewed))
        try:
            values = part.asarray(maxworkers=1)
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" not in str(error):
                raise
            raise ImageError("its compression needs `pip install 'newkind[tiff]'`") from error
        values = np.moveaxis(values, [part.axes.index("Y"), part.axes.index("X")], [0, 1])
        return values.reshape(*values.shape[:2], -1)

    nodata = math.nan
    with suppress(ValueError):
        nodata = float(page.tags.valueof(_GDAL_NODATA, "nan"))
    is_stack = False
    with suppress(ValueError, IndexError):
        is_stack = file.pages.is_multipage and file.pages[1].shape == page.shape
    alpha = bands in (2, 4) and tuple(page.extrasamples) in ((1,), (2,))
    grey_stack = page.photometric == kinds.MINISBLACK and bands - alpha > 1
    return Raster(
        page.dtype,
        bands,
        read,
        alpha=alpha,
        pages=is_stack,
        viewable=viewed is not None and not grey_stack,
        orientation=1 if by_pillow else page.tags.valueof(ExifTags.Base.Orientation, 1),
        nodata=nodata,
    )


def _to_8_bits(values: np.ndarray, black: float, white: float) -> Image.Image:
    with np.errstate(over="ignore"):
        scaled = np.subtract(values, black, dtype=np.float32)
        scaled *= 255 / (white - black)
    np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled)
    return Image.fromarray(scaled.round(out=scaled).astype(np.uint8))
