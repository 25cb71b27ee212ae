"""The start, where the images are more than its sample holds."""

import numpy as np
import pytest
import torch

from newkind.datasets.packing import pack
from newkind.trainer.prepare import sample, start
from newkind.trainer.prepare.auto import choose_features
from newkind.trainer.runtime.distributed import World
from tests.tiny import open_feed, settings, write_pictures


@pytest.fixture(scope="module")
def opened(backbone, tmp_path_factory):
    """Two old classes of 120 images, 20 of them labelled, and two new ones of 100."""
    root = write_pictures(tmp_path_factory.mktemp("many"), labelled=20, unlabelled=100)
    pack(root / "labelled", root / "unlabelled", root / "shards")
    config, data, tail, feed = open_feed(settings(root / "shards", backbone, root / "run"))
    feed.prepare(World())

    def frozen():
        drawn = sample.read_sample(data, feed, tail, 0, World())
        return choose_features(config, data, drawn, World())

    return config.objective, frozen


def test_labelled_images_that_join_the_sample_do_not_swell_their_classes(opened, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_IMAGES", 60)
    sizes = start.anchored_sizes(opened[1](), 4).numpy()
    assert sizes.sum() == 60 and np.sum(sizes[:2]) / 60 == pytest.approx(240 / 440, abs=0.08)


def test_a_tiny_sample_still_places_every_known_class(opened, monkeypatch):
    objective, frozen = opened
    whole = start.first_prototypes(frozen(), 4, objective, 0, later_round=False)
    monkeypatch.setattr(sample, "SAMPLE_IMAGES", 1)
    sampled = start.first_prototypes(frozen(), 4, objective, 0, later_round=False)
    assert torch.cosine_similarity(sampled[:2], whole[:2]).min() > 0.95
