"""Our loader against `transformers`, on published weights. They are downloaded once."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from newkind.trainer.model.backbone import split
from newkind.trainer.model.pretrained import load_vit

DINOV2 = "facebook/dinov2-small"


def picture(size):
    """Smooth blotches of colour, uint8 [1, size, size, 3]."""
    coarse = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC))[None]


@pytest.mark.parametrize("size", [518, 112])
@torch.no_grad()
@pytest.mark.slow
def test_dinov2_equals_transformers(transformers, size):
    """518 px is the checkpoint's size. At others, timm and we resample with antialiasing."""
    theirs = transformers.AutoModel.from_pretrained(DINOV2)
    first, patches = theirs.embeddings.position_embeddings.split([1, 37 * 37], dim=1)
    grid = patches.mT.unflatten(2, (37, 37))
    grid = F.interpolate(grid, size // 14, mode="bicubic", antialias=True)
    theirs.embeddings.position_embeddings.data = torch.cat([first, grid.flatten(2).mT], dim=1)

    images, processor = picture(size), transformers.AutoImageProcessor.from_pretrained(DINOV2)
    pixels = processor(list(images), do_resize=False, do_center_crop=False, return_tensors="pt")
    prefix, tail = split(load_vit(DINOV2, size), image_size=size, trained_blocks=1)
    ours = tail(prefix(torch.from_numpy(images)))
    torch.testing.assert_close(ours, theirs(**pixels).pooler_output, atol=2e-4, rtol=1e-4)


def test_dinov2_keeps_the_fingerprint_that_released_runs_hold():
    prefix, _ = split(load_vit(DINOV2, 112), image_size=112, trained_blocks=1)
    assert prefix.fingerprint().startswith("11ae4204aca3cd568681d4a90e20ee51")
