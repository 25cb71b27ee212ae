"""Removing what an image file says about its place, owner and camera, without encoding it again.

Each format keeps a fixed list of the parts that decide its pixels and colours. All else goes:
EXIF, XMP, IPTC, comments, thumbnails, makers' own blocks, and whatever follows the picture.
"""

import io
import re
from contextlib import suppress

from PIL import ExifTags, Image

from newkind.core.image_checks import JPEG_END, JPEG_START

_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_KEPT = {
    *(b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"bKGD", b"pHYs"),
    *(b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"sBIT", b"cICP", b"mDCV", b"cLLI"),
    *(b"acTL", b"fcTL", b"fdAT"),
}

_WEBP_KEPT = {b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF", b"ICCP"}
_WEBP_HAS_EXIF_OR_XMP = 0b1100  # among the flags of VP8X

_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # not restarts, which are picture data
_START_OF_SCAN = 0xDA
_APP0 = 0xE0  # from here on, segments hold applications' data and comments
_JFIF = (_APP0, b"JFIF\0")
_JPEG_KEPT = {(0xE2, b"ICC_P"), (0xEE, b"Adobe")}  # the profile, and the colour transform

_TAG = ExifTags.Base
_DESCRIPTIVE_TAGS = (
    *(_TAG.Make, _TAG.Model, _TAG.Software, _TAG.DateTime),
    *(_TAG.Artist, _TAG.Copyright, _TAG.ImageDescription),
)


def can_strip(data: bytes) -> bool:
    """Whether it is a JPEG, a PNG or a WebP."""
    return data.startswith((JPEG_START, _PNG_START)) or data[8:12] == b"WEBP"


def stripped(data: bytes) -> bytes:
    """A file for which `can_strip` holds, with no metadata. That includes the orientation."""
    if data.startswith(JPEG_START):
        return _stripped_jpeg(data)
    if data.startswith(_PNG_START):
        return _stripped_png(data)
    return _stripped_webp(data)


def upright_exif(data: bytes) -> bytes:
    """An image file's EXIF, for an upright copy of the picture. Empty if it has none."""
    kept = Image.Exif()
    with suppress(Exception):  # EXIF is often junk, and Pillow then raises nearly any type
        exif = Image.open(io.BytesIO(data)).getexif()
        kept.update({tag: exif[tag] for tag in _DESCRIPTIVE_TAGS if tag in exif})
        for directory in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
            if directory in exif:
                kept[directory] = dict(exif.get_ifd(directory))
        if kept.get(ExifTags.IFD.Exif):  # these two point into the original file
            kept[ExifTags.IFD.Exif].pop(ExifTags.IFD.Interop, None)
            kept[ExifTags.IFD.Exif].pop(ExifTags.IFD.MakerNote, None)
        if kept:
            return kept.tobytes()
    return b""


def _stripped_jpeg(data: bytes) -> bytes:
    parts = [JPEG_START]
    marker = _JPEG_MARKER.search(data)
    while marker and marker[0] != JPEG_END:
        kind = marker[0][1]
        length = int.from_bytes(data[marker.end() : marker.end() + 2], "big")
        end = marker.end() + length
        segment = data[marker.start() : end]
        following = _JPEG_MARKER.search(data, end)

        signature = (kind, segment[4:9])
        if kind == _START_OF_SCAN:  # the picture's data run up to the next marker
            parts.append(data[marker.start() : following.start() if following else None])
        elif signature == _JFIF and length >= 16:  # its fixed fields, and a thumbnail of 0 x 0
            parts.append(b"\xff\xe0\x00\x10" + segment[4:16] + b"\0\0")
        elif kind < _APP0 or signature in _JPEG_KEPT:
            parts.append(segment)
        marker = following
    return b"".join([*parts, JPEG_END])


def _stripped_png(data: bytes) -> bytes:
    parts = [_PNG_START]
    start = len(_PNG_START)
    kind = b""
    while start < len(data) and kind != b"IEND":
        kind = data[start + 4 : start + 8]
        end = start + 12 + int.from_bytes(data[start : start + 4], "big")  # length, kind and CRC
        if kind in _PNG_KEPT:
            parts.append(data[start:end])
        start = end
    return b"".join(parts)


def _stripped_webp(data: bytes) -> bytes:
    content = bytearray(b"WEBP")
    start = 12
    stop = min(len(data), 8 + int.from_bytes(data[4:8], "little"))
    while start < stop:
        kind = data[start : start + 4]
        length = int.from_bytes(data[start + 4 : start + 8], "little")
        end = start + 8 + length + length % 2
        chunk = bytearray(data[start:end])
        if kind == b"VP8X" and len(chunk) > 8:
            chunk[8] &= ~_WEBP_HAS_EXIF_OR_XMP
        if kind in _WEBP_KEPT:
            content += chunk
        start = end
    return b"RIFF" + len(content).to_bytes(4, "little") + bytes(content)
