"""`newkind.Model`, and images that are not files."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

import newkind
from tests.serving.colours import COLOURS, LABELS, picture


@pytest.fixture(scope="module")
def loaded(colour_run):
    return newkind.Model(colour_run)


@pytest.fixture
def scene():
    """Green on the left, and noisy red on the right."""
    array = np.random.default_rng(0).normal(COLOURS["red"], 20, (40, 90, 3)).clip(0, 255)
    array[:, :30] = COLOURS["green"]
    return array.astype(np.uint8)


def png(image, **options):
    image.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def test_every_form_of_one_image_gives_one_answer(loaded, scene, tmp_path):
    image, exif = Image.fromarray(scene), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = Image.open(io.BytesIO(png(image.rotate(90, expand=True), exif=exif)))
    (file := tmp_path / "a.png").write_bytes(data := png(image))
    forms = [file, str(file), data, bytearray(data), image, image.convert("RGBA"), turned]
    forms += [scene, scene / 255, scene.astype(np.uint16) * 257, np.array(image.convert("RGBA"))]
    [expected] = loaded.predict(file)
    for found in (loaded.predict(forms), [loaded.predict(form)[0] for form in forms]):
        assert len(found) == len(forms)
        for prediction in found:
            np.testing.assert_allclose(prediction.embedding, expected.embedding, atol=1e-6)
    assert loaded.predict(io.BytesIO(data))[0].label == expected.label


def test_a_batch_a_generator_and_a_column_of_paths_keep_their_order(loaded, tmp_path):
    batch = np.array([np.full((20, 20, 3), COLOURS[label], np.uint8) for label in LABELS])
    for label in LABELS:
        (tmp_path / f"{label}.jpg").write_bytes(picture(label))
    column = np.array([f"{tmp_path}/{label}.jpg" for label in LABELS])
    for given in (batch, (picture(label) for label in LABELS), column):
        assert tuple(p.label for p in loaded.predict(given)) == LABELS == loaded.labels
    assert [p.path for p in loaded.predict(batch[:2])] == ["<image 0>", "<image 1>"]
    assert loaded.predict([]) == []


def test_a_generator_is_read_only_as_far_as_needed(loaded):
    endless = iter(lambda: picture("green"), None)
    assert next(newkind.predict(loaded, endless)).label == "green"


def test_each_box_gets_its_own_answer(loaded, scene):
    boxes = np.array([[0, 0, 30, 40], [50.2, 5, 30, 30]])
    for form in (scene, png(Image.fromarray(scene))):
        found = loaded.predict(form, boxes=boxes)
        assert [(p.label, p.box) for p in found] == [
            ("green", (0, 0, 30, 40)),
            ("red", (50, 5, 30, 30)),
        ]
    assert loaded.predict(scene, boxes=[]) == []


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (None, {}, "Image 0 is of type NoneType"),
        ([picture("red"), 3], {}, "Image 1 is of type int"),
        (b"words", {}, "<image 0>: not a JPEG"),
        (Image.open(io.BytesIO(picture("red", "PNG")[:-40])), {}, "cut off|damaged"),
        (np.zeros((3, 20, 20), np.uint8), {}, "channels last"),
        (np.full((20, 20, 3), 200.0), {}, "floats from 0 to 1"),
        (np.full((20, 20, 3), 200), {}, "its type is int64"),
        (picture("red"), {"boxes": [(100, 100, 5, 5)]}, "covers no pixel"),
        (picture("red"), {"boxes": (1, 2, 3, 4)}, "1 is no box"),
        ([picture("red")] * 2, {"boxes": [(1, 2, 3, 4)]}, "one image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_image_is_explained(loaded, given, options, message):
    with pytest.raises(newkind.UserError, match=message):
        loaded.predict(given, **options)


def test_on_skip_lets_the_others_through(loaded):
    skipped = []
    found = loaded.predict([b"", picture("red")], on_skip=lambda *skip: skipped.append(skip))
    assert ([p.path for p in found], skipped) == (
        ["<image 1>"],
        [("<image 0>", "the file is empty")],
    )
