"""The start, where the images are more than its sample holds."""

import pytest
import torch

from newkind.datasets.packing import pack
from newkind.trainer import start
from newkind.trainer.runtime.distributed import World
from tests.tiny import open_feed, settings, write_pictures


@pytest.fixture(scope="module")
def new_start(backbone, tmp_path_factory):
    """Two old classes of 120 images, 20 of them labelled, and two new ones of 100."""
    root = write_pictures(tmp_path_factory.mktemp("many"), labelled=20, unlabelled=100)
    pack(root / "labelled", root / "unlabelled", root / "shards")
    config, data, tail, feed = open_feed(settings(root / "shards", backbone, root / "run"))
    feed.prepare(World())
    return lambda: start.Start(config, data, feed, tail, World())


def test_labelled_images_that_join_the_sample_do_not_swell_their_classes(new_start, monkeypatch):
    monkeypatch.setattr(start, "SAMPLE_IMAGES", 60)
    images = new_start().sizes(4).images
    assert float(images.sum()) == pytest.approx(440)
    assert float(images[:2].sum()) == pytest.approx(240, abs=35)


def test_a_tiny_sample_still_places_every_known_class(new_start, monkeypatch):
    whole = new_start().prototypes(4)
    monkeypatch.setattr(start, "SAMPLE_IMAGES", 1)
    sampled = new_start().prototypes(4)
    assert torch.cosine_similarity(sampled[:2], whole[:2]).min() > 0.95
