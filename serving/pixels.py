"""From an image as a Python program holds it to the model's input."""

import numpy as np
from PIL import Image, ImageOps

from newkind.core.images import ImageError, Preprocessing, decode, explained
from newkind.core.levels import Levels, Raster

Content = bytes | Image.Image | np.ndarray


def loaded(image: Image.Image) -> Image.Image:
    """An upright copy that no longer depends on its file, so that another thread can use it."""
    with explained(b"", "image"):
        return ImageOps.exif_transpose(image)


def picture(content: Content, preprocessing: Preprocessing) -> Image.Image:
    """The whole image at full size, with sensor data on the model's scale."""
    levels = preprocessing.levels
    if isinstance(content, bytes):
        return decode(content, levels=levels)
    if isinstance(content, np.ndarray):
        image = _rendered(content, levels or Levels())
    elif content.mode.startswith(("I", "F")) and levels and (levels.integers or levels.floats):
        image = _rendered(np.asarray(content), levels)
    else:
        image = content
    if not min(image.size):
        raise ImageError("it has no pixels")
    return image


def _rendered(array: np.ndarray, levels: Levels) -> Image.Image:
    most_bands = np.inf if levels.bands else 4
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > most_bands:
        raise ImageError(
            f"its shape is {array.shape}; give [height, width] or [height, width, channels], "
            "with the channels last and in RGB order"
        )
    values = np.atleast_3d(array)
    if values.dtype.kind not in "uif" or not levels.scale_of(values.dtype):
        _require_plain_range(values)
    bands = values.shape[2]
    return levels.render(Raster(values.dtype, bands, lambda: values, alpha=bands in (2, 4)))


def _require_plain_range(values: np.ndarray) -> None:
    """With no scale in the model, the type has to say what is white."""
    if values.dtype.kind == "f" and not (values.min() >= -0.05 and values.max() <= 1.05):
        raise ImageError(
            f"its values go from {values.min():g} to {values.max():g}; give floats from 0 to 1, "
            "not normalised, or uint8"
        )
    if values.dtype.kind != "f" and values.dtype not in (np.uint8, np.uint16):
        raise ImageError(f"its type is {values.dtype}; give uint8, uint16, or floats from 0 to 1")
