import io

import numpy as np
import pytest
from PIL import Image

from newkind.core.images import Preprocessing
from newkind.trainer.data.views import Views


@pytest.mark.parametrize(
    ("size", "mean_error"),
    [((20, 31), 0.1), ((100, 75), 0.1), ((1, 1), 0), ((70, 400), 0.1), ((1024, 768), 2)],
    ids=str,
)
@pytest.mark.parametrize("framing", ["centre", "whole"])
def test_a_fresh_views_canvas_is_nearly_servings(size, mean_error, framing):
    colours = np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)
    (exif := Image.Exif())[0x0112] = 6  # turned a quarter
    Image.fromarray(colours).resize(size).save(file := io.BytesIO(), "JPEG", exif=exif)
    views = Views(None, Preprocessing(size=56, framing=framing), flip=False)
    exact, quick = (views.canvas(0, file.getvalue(), exact=way) for way in (True, False))
    assert quick.shape == exact.shape and quick.dtype == np.uint8
    assert np.abs(quick.astype(int) - exact).mean() <= mean_error
