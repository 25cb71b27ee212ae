"""Any of Pillow's modes to 8-bit sRGB.

`convert("RGB")` alone turns 16-bit grey white, shows whatever colour hides under transparent
pixels, and ignores the colour profile.
"""

import io
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile

_SRGB = ImageCms.createProfile("sRGB")
_MAX_PROFILE_BYTES = 4 << 20  # print profiles reach 3 MB; this bounds the cache below


def to_srgb(image: Image.Image, shrink: int = 1) -> Image.Image:
    """Convert a loaded image, and divide its sides by `shrink` before the costly steps."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _deep_grey_to_8_bits(image)

    grey = image.mode in ("1", "L", "LA", "La")
    if image.has_transparency_data:
        mode = "LA" if grey else "RGBA"
    elif image.mode == "CMYK":
        mode = "CMYK"
    else:
        mode = "L" if grey else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if shrink > 1:
        image = image.reduce(shrink)

    alpha = None
    if mode in ("LA", "RGBA"):
        alpha = image.getchannel("A")
        image = image.convert(mode[:-1])
    image = _apply_profile(image, profile)
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


def mend_png_key(image: ImageFile.ImageFile) -> None:
    """Before loading: Pillow scales a PNG's samples to 8 bits, but not its transparent colour."""
    key = image.info.get("transparency")
    if image.format != "PNG" or key is None:
        return
    stored_as = image.tile[0].args
    if stored_as in ("L;2", "L;4"):
        brightest = 2 ** int(stored_as[-1]) - 1
        if key <= brightest:
            image.info["transparency"] = key * 255 // brightest
    elif stored_as == "RGB;16B" and max(key) > 255:
        image.info["transparency"] = tuple(sample >> 8 for sample in key)


def _deep_grey_to_8_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if image.mode == "F":
        brightest = values.max(initial=0, where=np.isfinite(values))
        white = 1.0 if brightest <= 2 else max(255.0, float(brightest))
        values = np.nan_to_num(values).clip(0, white)
    else:
        # A TIFF may pack 12 bits; one of 32 usually holds values of fewer.
        tags = getattr(image, "tag_v2", {})
        bits = min(16, tags.get(ExifTags.Base.BitsPerSample, (16,))[0])
        white = max(2**bits - 1, int(values.max()))
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    grey = Image.fromarray(scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8))
    clear = image.info.get("transparency")
    if clear is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey


def _apply_profile(image: Image.Image, profile: object) -> Image.Image:
    if isinstance(profile, bytes) and 0 < len(profile) <= _MAX_PROFILE_BYTES:
        transform = _transform(profile, image.mode)
        if transform is not None:
            return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or is for other channels."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, _SRGB, mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
