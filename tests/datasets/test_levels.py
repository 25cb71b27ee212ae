import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from newkind.cli.packing import app
from newkind.core.errors import UserError
from newkind.core.images import ImageError, Preprocessing, decode
from newkind.core.levels import Levels
from newkind.datasets.changes import Changed
from newkind.datasets.dataset import Dataset
from newkind.datasets.indexing import index_shards
from newkind.datasets.packing import pack
from newkind.datasets.readers.entries import Reading
from tests.datasets.folders import picture, put
from tests.datasets.test_indexing import write_tar

SCENES = np.random.default_rng(0).integers(0, 256, (4, 40, 40, 3)).astype(np.float64)
GREYS = SCENES[..., :1].repeat(3, -1)


def tiff(values, **options):
    rgb = values.ndim == 3 and values.shape[2] in (3, 4)
    tifffile.imwrite(
        file := io.BytesIO(), values, **{"photometric": "rgb" if rgb else "minisblack"} | options
    )
    return file.getvalue()


def png_of_16_bit_colour(values):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", 40, 40, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def spoilt(values, by):
    values = values.copy()
    values[:3] = by
    return values


def packed(root, files, **options):
    put(
        root / "pile",
        {f"{n}.{'png' if file[1] == 80 else 'tif'}": file for n, file in enumerate(files)},
    )
    manifest = pack(None, root / "pile", root / "out", **options)
    dataset = Dataset(root / "out")
    return manifest, [dataset.read(row) for row in sorted(range(len(files)), key=dataset.path)]


KINDS = {
    "12 bits in 16": (GREYS, lambda s: tiff((s[..., 0] * 16).astype("u2"))),
    "big-endian": (GREYS, lambda s: tiff((s[..., 0] * 16).astype("u2"), byteorder=">")),
    "hot pixels": (GREYS, lambda s: tiff(spoilt(s[..., 0] * 16, 65535).astype("u2"))),
    "thermal": (GREYS, lambda s: tiff((s[..., 0] * 4 + 29000).astype("u2"))),
    "signed": (GREYS, lambda s: tiff((s[..., 0] * 8 - 1000).astype("i2"))),
    "decibels": (GREYS, lambda s: tiff(spoilt(s[..., 0] / 8 - 30, -9999).astype("f4"))),
    "over one": (GREYS, lambda s: tiff(spoilt(s[..., 0] / 255, 40).astype("f4"))),
    "float colour": (SCENES, lambda s: tiff(spoilt(s / 255, np.nan))),
    "planes": (
        SCENES,
        lambda s: tiff(
            (s * 4).astype("u2").transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
        ),
    ),
    "turned": (SCENES, lambda s: tiff(np.rot90(s * 16).astype("u2"), extratags=[(274, "H", 1, 6)])),
    "infrared as alpha": (SCENES, lambda s: tiff(s[..., [0, 1, 2, 0]].astype("u1"))),
    "five bands": (
        SCENES,
        lambda s: tiff(s[..., [0, 1, 2, 0, 0]].astype("u1"), planarconfig="contig"),
    ),
    "colour png": (SCENES, lambda s: png_of_16_bit_colour(s * 16)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_sensor_data_look_like_their_8_bit_twins_in_training_and_serving(tmp_path, kind):
    twins, write = KINDS[kind]
    files = [write(scene) for scene in SCENES]
    manifest, stored = packed(tmp_path, files)
    assert any("--scale" in note or "--bands" in note for note in manifest.notes)
    model = Preprocessing.model_validate_json(
        Preprocessing(size=8, levels=manifest.levels).model_dump_json()
    )
    for twin, file, copy in zip(twins, files, stored, strict=True):
        np.testing.assert_allclose(np.asarray(decode(copy))[3:], twin[3:], atol=4)
        assert np.array_equal(model.prepare(file), model.prepare(copy))


def test_ordinary_tiffs_are_stored_as_they_are(tmp_path):
    clear = np.dstack([SCENES[2], 255 * (SCENES[2, ..., 0] > 99)])
    files = [
        tiff((SCENES[0] * 257).astype("u2")),
        tiff(SCENES[1].astype("u1")),
        tiff(clear.astype("u1")),
    ]
    manifest, stored = packed(tmp_path, files)
    assert (manifest.levels, manifest.notes, stored) == (None, (), files)


def test_the_scale_is_chosen_once_and_flags_overrule_it(tmp_path):
    files = [tiff((scene[..., 0] * 16).astype("u2")) for scene in SCENES]
    assert packed(tmp_path, files)[0].levels == Levels(integers=(0, 4095))
    files = [tiff((scene[..., 0] * 64).astype("u2")) for scene in SCENES]
    with pytest.raises(UserError, match=r"100% of the unlabelled .* scale is 0 to 4095"):
        packed(tmp_path, files)
    assert packed(tmp_path, files, keep_going=True)[0].levels == Levels(integers=(0, 4095))
    with pytest.raises(Changed, match="--scale"):
        packed(tmp_path, files, frozen=True, reading=Reading(scale=(0, 100)))
    manifest, stored = packed(tmp_path, files, reading=Reading(scale="auto"))
    assert manifest.levels == Levels(integers=(0, 16383))
    np.testing.assert_allclose(np.asarray(decode(stored[0])), GREYS[0], atol=1)


def test_pages_are_named_and_can_be_picked_as_bands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [tiff(scene.transpose(2, 0, 1).astype("u2")) for scene in SCENES]
    with pytest.raises(UserError, match="several pages"):
        packed(tmp_path, files)
    command = "pack --unlabelled pile --out out --scale 0,255 --bands"
    assert CliRunner().invoke(app, f"{command} 3,2,1").exit_code == 0
    assert np.array_equal(decode(packed(tmp_path, files)[1][0]), SCENES[0, ..., ::-1])
    for bands, message in [
        ("1,2", "one band or three"),
        ("red", "Give numbers"),
        ("4", "has 3 bands"),
    ]:
        assert message in str(CliRunner().invoke(app, f"{command} {bands}").exception)


def test_indexed_shards_get_levels_too(tmp_path):
    members = {f"{n}.tif": tiff((scene / 255).astype("f4")) for n, scene in enumerate(SCENES)}
    manifest = index_shards(
        [], tmp_path / "out", unlabelled=[write_tar(tmp_path / "0.tar", members)]
    )
    assert np.array_equal(
        decode(Dataset(tmp_path / "out").read(0), levels=manifest.levels), SCENES[0]
    )


def test_a_jpeg_that_is_half_grey_is_listed_and_one_with_a_grey_backdrop_is_not(tmp_path):
    image = Image.fromarray(SCENES[0].astype("u1")).resize((256, 256))
    image.save(whole := io.BytesIO(), "JPEG")
    image.paste((128,) * 3, (0, 128, 256, 256))
    image.save(backdrop := io.BytesIO(), "JPEG")
    data = whole.getvalue()
    files = {
        "half.jpg": data[: len(data) // 2] + data[-2:],
        "open.jpg": data[:-2],
        "backdrop.jpg": backdrop.getvalue(),
    }
    put(tmp_path / "pile", files)
    pack(None, tmp_path / "pile", tmp_path / "out", keep_going=True)
    [(path, reason)] = Dataset(tmp_path / "out").skipped
    assert path == "half.jpg" and "damaged" in reason


def test_a_few_labelled_images_in_other_units_stop_packing(tmp_path):
    put(tmp_path, {f"pile/{n}.tif": tiff((SCENES[n % 4] * 257).astype("u2")) for n in range(30)})
    put(tmp_path, {"known/cat/1.tif": tiff((SCENES[0] * 16).astype("u2"))})
    with pytest.raises(UserError, match="100% of the labelled images would be nearly black"):
        pack(tmp_path / "known", tmp_path / "pile", tmp_path / "out")


def test_one_dark_file_among_many_photos_and_a_translucent_png_do_not(tmp_path):
    put(tmp_path, {f"pile/{n}.jpg": picture(n, "JPEG") for n in range(30)})
    files = [tiff((SCENES[0] * gain).astype("u2")) for gain in (16, 255, 256, 257)]
    Image.new("RGBA", (9, 9), (9, 99, 9, 99)).save(translucent := io.BytesIO(), "PNG")
    manifest, _ = packed(tmp_path, [*files, translucent.getvalue()])
    assert manifest.levels is None and "may be data" in manifest.notes[0]


@pytest.mark.parametrize("flag", [{"scale": (0, 100)}, {"bands": [1]}])
def test_a_scale_or_bands_for_ordinary_photos_are_refused(tmp_path, flag):
    put(tmp_path, {"pile/1.jpg": picture(1, "JPEG")})
    with pytest.raises(UserError, match="Leave it out"):
        pack(None, tmp_path / "pile", tmp_path / "out", reading=Reading(**flag))


FILES = [write(SCENES[0]) for _, write in KINDS.values()]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(FILES) - 1), st.integers(0, 260), st.binary(max_size=4), st.booleans())
def test_damaged_sensor_data_give_pixels_or_a_reason(which, place, junk, cut):
    file = FILES[which]
    damaged = file[:place] + junk + (b"" if cut else file[place + len(junk) :])
    levels = Levels(integers=(0, 4095), floats=(0, 1), bands=(3, 2, 1))
    try:
        pixels = Preprocessing(size=8, levels=levels).prepare(damaged, max_pixels=10**6)
    except ImageError as error:
        assert str(error)
    else:
        assert pixels.shape == (8, 8, 3)
