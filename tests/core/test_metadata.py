import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from newkind.core.metadata import can_strip, stripped, upright_exif
from tests.photos import OWNER, private_exif

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
KINDS = [
    ("JPEG", "RGB", {}),
    ("JPEG", "RGB", {"progressive": True}),
    ("JPEG", "RGB", {"restart_marker_blocks": 1}),
    ("JPEG", "RGB", {"keep_rgb": True}),
    ("JPEG", "CMYK", {}),
    ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
    ("PNG", "RGBA", {}),
    ("PNG", "P", {"transparency": 3}),
    ("WEBP", "RGBA", {}),
    ("WEBP", "RGB", {"lossless": True}),
]


def photo(format, mode, options):
    noise = np.random.default_rng(0).integers(256, size=(33, 47, 4), dtype=np.uint8)
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", OWNER)
    text.add_itxt("XML:com.adobe.xmp", OWNER)
    about = {"exif": private_exif(), "xmp": OWNER.encode(), "comment": OWNER, "pnginfo": text}
    image = Image.fromarray(noise).convert(mode)
    image.save(file := io.BytesIO(), format, icc_profile=PROFILE, **about, **options)
    return file.getvalue() + f"a trailer by {OWNER}".encode()


@pytest.mark.parametrize(("format", "mode", "options"), KINDS)
def test_metadata_goes_and_the_pixels_and_profile_stay(format, mode, options):
    original = photo(format, mode, options)
    assert can_strip(original)
    clean = stripped(original)
    before, after = Image.open(io.BytesIO(original)), Image.open(io.BytesIO(clean))
    assert before.getexif().get_ifd(ExifTags.IFD.GPSInfo)
    assert OWNER.encode() not in clean and not after.getexif()
    assert after.convert("RGBA").tobytes() == before.convert("RGBA").tobytes()
    assert after.info["icc_profile"] == PROFILE
    assert stripped(clean) == clean


def test_a_segment_between_the_scans_of_a_jpeg_goes_too():
    plain = stripped(photo("JPEG", "RGB", {"progressive": True}))
    last_scan = plain.rindex(b"\xff\xda")
    iptc = b"\xff\xed\x00\x0aJo\xff\xd9 Doe"
    assert stripped(plain[:last_scan] + iptc + plain[last_scan:]) == plain


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from([b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"RIFF\xff\0\0\0WEBP"]), st.binary())
def test_damaged_files_raise_nothing_and_do_not_grow(start, rest):
    assert len(stripped(start + rest)) <= len(start + rest) + 2
    assert upright_exif(start + rest) == b""
