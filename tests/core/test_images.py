import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from newkind.core.image_checks import jpeg_ends_early, webp_size
from newkind.core.images import ImageError, ImageTooLarge, Preprocessing, decode

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")
# Four flat quarters, so that any turn or mirror shows.
QUARTERS = np.array([[(200, 30, 30), (30, 180, 30)], [(30, 30, 200), (230, 230, 230)]], np.uint8)
UPRIGHT = Image.fromarray(QUARTERS).resize((96, 64), Image.Resampling.NEAREST)


def saved(image: Image.Image, format: str, **options) -> bytes:
    image.copy().save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def assert_shows_upright(image: Image.Image) -> None:
    assert (image.mode, image.size) == ("RGB", UPRIGHT.size)
    np.testing.assert_allclose(np.asarray(image)[16::32, 24::48].astype(int), QUARTERS, atol=8)


def raw_png(depth: int, colour_type: int, width: int, row: bytes, clear: bytes) -> bytes:
    """One row with a transparent colour, at depths that Pillow does not write."""
    header = struct.pack(">IIBBBBB", width, 1, depth, colour_type, 0, 0, 0)
    chunks = (b"IHDR" + header, b"tRNS" + clear, b"IDAT" + zlib.compress(b"\0" + row), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_shows_the_same_picture(format):
    assert_shows_upright(decode(saved(UPRIGHT, format)))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("orientation", "stored_as"),
    [
        (2, lambda a: a[:, ::-1]),
        (3, lambda a: a[::-1, ::-1]),
        (4, lambda a: a[::-1]),
        (5, lambda a: a.swapaxes(0, 1)),
        (6, lambda a: np.rot90(a)),
        (7, lambda a: a[::-1, ::-1].swapaxes(0, 1)),
        (8, lambda a: np.rot90(a, -1)),
    ],
)
def test_orientation_is_applied_once(format, orientation, stored_as):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(stored_as(np.asarray(UPRIGHT)))
    shown = decode(saved(stored, format, exif=exif.tobytes()))
    assert_shows_upright(shown)
    assert_shows_upright(decode(saved(shown, format)))  # as `pack` stores a smaller copy


def test_junk_exif_is_ignored():
    assert_shows_upright(decode(saved(UPRIGHT, "PNG", exif=b"Exif\0\0junk junk junk")))


@pytest.mark.parametrize(
    ("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "WEBP")]
)
def test_other_modes(mode, format):
    assert_shows_upright(decode(saved(UPRIGHT.convert(mode, palette=Image.ADAPTIVE), format)))


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (np.array([[0, 128 * 257, 65535]], np.uint16), "PNG"),
        (np.array([[0, 128 * 257, 65535]], ">u2"), "TIFF"),
        (np.array([[0, 128 * 257, 65535]], np.uint16), "PPM"),
        (np.array([[np.nan, 128 / 255, 1]], np.float32), "TIFF"),
        (np.array([[-np.inf, 128 / 255, np.inf]], np.float32), "TIFF"),
    ],
)
def test_deep_grey_keeps_its_tones(values, format):
    shown = decode(saved(Image.fromarray(values), format))
    assert np.asarray(shown)[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize(
    "file",
    [
        saved(Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8)), "PNG"),
        saved(Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8)), "GIF"),
        saved(Image.fromarray(np.array([[[0, 0], [0, 255]]], np.uint8)), "PNG"),
        raw_png(4, 0, 2, b"\x30", b"\0\x03"),
        raw_png(16, 0, 2, b"\x12\x34\0\0", b"\x12\x34"),
        raw_png(16, 2, 2, b"\x12\x34" * 3 + b"\0" * 6, b"\x12\x34" * 3),
    ],
    ids=["alpha", "palette", "grey alpha", "4-bit key", "16-bit key", "16-bit colour key"],
)
def test_a_dark_drawing_on_nothing_is_shown_on_white(file):
    assert np.asarray(decode(file))[0].tolist() == [[255] * 3, [0] * 3]


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    stored = Image.fromarray(np.asarray(UPRIGHT)[..., ::-1])
    assert_shows_upright(decode(saved(stored, "PNG", icc_profile=swapped)))
    assert_shows_upright(decode(saved(UPRIGHT, "PNG", icc_profile=b"junk")))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_large_image_is_reduced_but_not_below_the_side_asked_for(format):
    file = saved(UPRIGHT.resize((1500, 1000)), format)
    assert 100 <= min(decode(file, 100).size) < 200
    assert decode(file).size == (1500, 1000)


def test_reasons_name_the_fault():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8))
    for file, reason in (
        (saved(noise, "JPEG")[:4096], "the JPEG is cut off after 4,096 bytes"),
        (saved(noise, "PNG")[:4096], "the PNG is cut off after 4,096 bytes"),
        (b"", "the file is empty"),
        (saved(noise, "EPS"), "not a JPEG, PNG"),
    ):
        with pytest.raises(ImageError, match=reason):
            decode(file)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", ["12000 12000", "90000 90000", "1 100000000"])
def test_too_many_pixels_are_refused_from_the_header(size):
    with pytest.raises(ImageTooLarge, match="over the limit"):
        decode(f"P6 {size} 255\n".encode())


FILES = [saved(UPRIGHT, format) for format in FORMATS]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(FILES) - 1), st.integers(0, 600), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_gives_pixels_or_a_reason(which, place, junk, cut):
    file = FILES[which]
    damaged = file[:place] + junk + (b"" if cut else file[place + len(junk) :])
    try:
        pixels = Preprocessing(size=8).prepare(damaged, max_pixels=10**6)
    except ImageError as error:
        assert str(error)
    else:
        assert pixels.shape == (8, 8, 3)


@pytest.mark.parametrize("framing", ["centre", "whole"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1), (33, 47), (640, 480)])
def test_the_input_is_the_middle_of_a_bounded_canvas(framing, shape):
    file = saved(UPRIGHT.resize(shape), "PNG")
    preprocessing = Preprocessing(size=28, framing=framing)
    canvas = preprocessing.canvas(file)
    assert min(canvas.shape[:2]) == 32 and max(canvas.shape) <= 64
    top, left = (canvas.shape[0] - 28) // 2, (canvas.shape[1] - 28) // 2
    assert np.array_equal(preprocessing.prepare(file), canvas[top : top + 28, left : left + 28])


def test_only_the_whole_frame_keeps_a_subject_at_the_edge():
    image = Image.new("RGB", (300, 100))
    image.paste("white", (0, 0, 30, 100))
    file = saved(image, "PNG")
    assert Preprocessing(size=30).prepare(file).max() == 0
    assert Preprocessing(size=30, framing="whole").prepare(file)[15, 0].min() > 240


NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 300, 3), np.uint8))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_is_whole_without_its_end_marker_and_not_without_its_data(options):
    file = saved(NOISE, "JPEG", **options)
    assert decode(file[:-2]).tobytes() == decode(file).tobytes()
    assert not jpeg_ends_early(file + b"a trailer")
    for share in (0.3, 0.5, 0.99):
        cut = file[: int(share * len(file))]
        assert jpeg_ends_early(cut + file[-2:])
        with pytest.raises(ImageError, match="cut off"):
            decode(cut)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("ending", ["end marker", "zeros", "zeros and end marker", "few zeros"])
def test_a_jpeg_whose_lower_half_is_missing_is_refused(mode, ending):
    file = saved(NOISE.convert(mode), "JPEG")
    half = len(file) // 2
    endings = {
        "end marker": file[-2:],
        "zeros": bytes(4 * half),
        "zeros and end marker": bytes(4 * half) + file[-2:],
        "few zeros": bytes(100),
    }
    damaged = file[:half] + endings[ending]
    with pytest.raises(ImageError, match=r"damaged|cut off"):
        Preprocessing(size=8).prepare(damaged)
    assert Preprocessing(size=8).canvas(file[:half] + file[-2:]).any()


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
@pytest.mark.parametrize("seed", range(4))
def test_a_whole_jpeg_is_read_whatever_follows_it(options, seed):
    file = saved(NOISE, "JPEG", **options)
    video = np.random.default_rng(seed).bytes(100_000)
    for trailer in (bytes(8) + video, video + saved(UPRIGHT, "JPEG"), bytes(500) + file[-2:]):
        assert decode(file[:-2] + trailer).tobytes() == decode(file).tobytes()


@pytest.mark.parametrize("height", range(800, 832, 8))
def test_a_flat_end_that_is_coded_as_zeros_is_no_damage(height):
    image = Image.new("L", (200, height), 128)
    image.paste(NOISE.crop((0, 0, 16, 16)))
    assert decode(saved(image, "JPEG", optimize=True)).size == image.size


def test_thousands_of_scans_are_refused_and_markers_in_metadata_are_not_scans():
    file = saved(UPRIGHT, "JPEG", progressive=True, comment=b"\xff\xda" * 500)
    assert_shows_upright(decode(file + b"\xff\xda" * 500))
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    with pytest.raises(ImageTooLarge, match="limit of 64 scans"):
        decode(file[:-2] + last_scan * 3000 + file[-2:])


def flat_webp(side):
    file = bytearray(saved(Image.new("RGB", (8, 8)), "WEBP", lossless=True))
    file[21:25] = ((side - 1) << 14 | side - 1).to_bytes(4, "little")
    return bytes(file)


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"exif": b"Exif\0\0II"}])
def test_a_webp_is_measured_before_its_canvas_is_made(options):
    assert webp_size(saved(UPRIGHT, "WEBP", **options)) == UPRIGHT.size


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_under_a_cap_on_memory_bombs_are_refused_and_good_files_are_not_called_damaged(tmp_path):
    large = Image.new("RGB", (4000, 3900))
    files = [flat_webp(10_900), flat_webp(16_384), flat_webp(3900), saved(large, "PNG")]
    files.append(saved(large, "JPEG", progressive=True, subsampling=0))
    for number, file in enumerate(files):
        (tmp_path / str(number)).write_bytes(file)
    code = """
import pathlib, resource, sys, psutil
from newkind.core.image_checks import jpeg_ends_early, webp_size
from newkind.core.images import decode
from PIL import Image
Image.init()
cap = psutil.Process().memory_info().vms + 50_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for file in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        decode(file.read_bytes(), 100)
    except Exception as error:
        print(type(error).__name__)
"""
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True, timeout=60)
    assert output.split() == ["ImageTooLarge"] * 2 + ["MemoryError"] * 3


@pytest.mark.parametrize("framing", ["centre", "whole"])
def test_a_box_is_prepared_like_the_file_of_its_crop(framing):
    preprocessing, file = Preprocessing(size=14, framing=framing), saved(NOISE, "PNG")
    expected = preprocessing.prepare(saved(NOISE.crop((100, 0, 300, 150)), "PNG"))
    assert np.array_equal(preprocessing.prepare(file, box=(100.2, -5, 900, 155)), expected)
    for box in [(300, 0, 5, 5), (5, 5, 0, 9), (5, 5, -3, -3), (0, 0, float("nan"), 1)]:
        with pytest.raises(ImageError, match="covers no pixel of the 300 x 200"):
            preprocessing.prepare(file, box=box)


def test_preprocessing_without_levels_is_written_as_the_release_wrote_it():
    assert Preprocessing(size=8).model_dump() == dict(size=8, framing="centre", crop_fraction=0.875)
