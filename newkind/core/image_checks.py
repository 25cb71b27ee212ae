"""Why bytes are not a usable image, and the checks that a decoder does not make itself."""

import io
import itertools
import re
from collections.abc import Iterator

from PIL import Image

MAX_PIXELS = 120_000_000
MAX_SIDE = 100_000  # Pillow spends memory on each row, however short
MAX_SCANS = 64  # encoders write about 10, and each is a pass over the whole picture
MAX_SEGMENTS = 10_000
# Decoding a WebP takes 16 bytes a pixel, and a flat one of any size fits in 40 bytes.
LARGE_WEBP_PIXELS = 16_000_000
MAX_WEBP_PIXELS_A_BYTE = 10_000

JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
_SCAN = b"\xff\xda"
_FRAME_HEADERS = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2")
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_ZEROS = bytes(64)
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")


class ImageError(ValueError):
    """The bytes are not a usable image. The message is the reason, for a person to read."""


class ImageTooLarge(ImageError):
    """The image is past a limit. Nothing was decoded."""


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise ImageTooLarge(
            f"the image is {width:,} x {height:,}, over the limit of {max_pixels:,} pixels"
        )
    if max(width, height) > MAX_SIDE:
        raise ImageTooLarge(f"a side of the image is over the limit of {MAX_SIDE:,} pixels")


def check_cost(data: bytes, max_pixels: int) -> None:
    """Refuse, before any decoder sees it, a small file that would take minutes or gigabytes."""
    if data.startswith(JPEG_START):
        # Counting is quick but may count metadata too, so only then are the segments followed.
        if data.count(_SCAN) > MAX_SCANS:
            markers = [m[0] for m in itertools.islice(_jpeg_markers(data), MAX_SEGMENTS)]
            if markers.count(_SCAN) > MAX_SCANS or len(markers) == MAX_SEGMENTS:
                raise ImageTooLarge(f"the JPEG is over the limit of {MAX_SCANS} scans")
        return
    width, height = webp_size(data)
    check_size(width, height, max_pixels)
    if width * height > max(LARGE_WEBP_PIXELS, MAX_WEBP_PIXELS_A_BYTE * len(data)):
        raise ImageTooLarge(
            f"the WebP claims {width:,} x {height:,} pixels in {len(data):,} bytes, over the "
            f"limit of {MAX_WEBP_PIXELS_A_BYTE:,} pixels a byte"
        )


def webp_size(data: bytes) -> tuple[int, int]:
    """From the header (RFC 9649), as Pillow allocates the canvas on opening. Else (0, 0)."""

    def bits(start: int, skip: int, count: int) -> int:
        return int.from_bytes(data[start : start + 6], "little") >> skip & (2**count - 1)

    match data[8:16]:
        case b"WEBPVP8X":
            return bits(24, 0, 24) + 1, bits(24, 24, 24) + 1
        case b"WEBPVP8L":
            return bits(21, 0, 14) + 1, bits(21, 14, 14) + 1
        case b"WEBPVP8 ":
            return bits(26, 0, 14), bits(26, 16, 14)
    return 0, 0


def jpeg_picture(data: bytes) -> bytes:
    """A JPEG up to the end of its last scan. What follows may be a video, with no end marker."""
    start = None
    for marker in _jpeg_markers(data):
        length = int.from_bytes(data[marker.end() : marker.end() + 2], "big")
        components = int.from_bytes(data[marker.end() + 2 : marker.end() + 3], "big")
        if marker[0] == _SCAN and length == 6 + 2 * components:
            start = marker.end() + length
        elif start and marker[0] in _FRAME_HEADERS:  # of another picture, in the trailer
            break
    end = _END_OF_SCAN.search(data, start) if start else None
    return data[: end.start()] if end else data


def jpeg_ends_early(data: bytes) -> bool:
    """Whether the data stop before the picture does, with or without an end marker.

    The decoder fills in grey without a word. But only then do further bytes change the picture.
    """
    picture = jpeg_picture(data)
    try:
        plain, padded = (
            Image.open(io.BytesIO(picture + more + JPEG_END), formats=["JPEG"]).tobytes()
            for more in (b"", bytes(range(1, 255)))
        )
    except (OSError, ValueError):
        return True
    return plain != padded


def jpeg_is_zero_filled(data: bytes) -> bool:
    """Whether zeros stand where the picture's end should be, as an interrupted copy leaves them."""
    if not data.removesuffix(JPEG_END).endswith(_ZEROS):
        return False
    picture = jpeg_picture(data)
    if not picture.endswith(_ZEROS) or not jpeg_ends_early(picture.rstrip(b"\0")):
        return False
    # A flat area can be coded as zeros too. Then the picture needs every one of them, and no more.
    return jpeg_ends_early(picture) or not jpeg_ends_early(picture[:-2])


def _jpeg_markers(data: bytes) -> Iterator[re.Match[bytes]]:
    """Those of the first picture, and not of the thumbnails in its metadata."""
    at = 0
    while marker := _MARKER.search(data, at):
        yield marker
        if marker[0] == JPEG_END:
            return
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2], "big")
