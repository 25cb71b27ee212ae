"""The start, where the images are more than its sample holds."""

import pytest
import torch

from newkind.trainer import start
from newkind.trainer.config import build_config
from newkind.trainer.data.packing import pack
from newkind.trainer.job import Job, Materials
from newkind.trainer.progress import Progress
from newkind.trainer.ranks import Ranks
from tests.runs import settings, write_pictures


@pytest.fixture(scope="module")
def job(backbone, tmp_path_factory):
    """Two old classes of 120 images, 20 of them labelled, and two new ones of 100."""
    root = write_pictures(tmp_path_factory.mktemp("many"), labelled=20, unlabelled=100)
    pack(root / "labelled", root / "unlabelled", root / "shards")
    config = build_config({}, settings(root / "shards", backbone, root / "run"))
    return Job(config, Materials.open(config, ranks=1), Ranks(), Progress(quiet=True))


def test_labelled_images_that_join_the_sample_do_not_swell_their_classes(job, monkeypatch):
    monkeypatch.setattr(start, "SAMPLE_IMAGES", 60)
    images = start.Start(job).sizes(4).images
    assert float(images.sum()) == pytest.approx(440)
    assert float(images[:2].sum()) == pytest.approx(240, abs=35)


def test_a_tiny_sample_still_places_every_known_class(job, monkeypatch):
    whole = start.Start(job).prototypes(4)
    monkeypatch.setattr(start, "SAMPLE_IMAGES", 1)
    sampled = start.Start(job).prototypes(4)
    assert torch.cosine_similarity(sampled[:2], whole[:2]).min() > 0.95
