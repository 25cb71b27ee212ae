import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from newkind.trainer.cli import app
from newkind.trainer.config import build_config
from newkind.trainer.job import Job, Materials
from newkind.trainer.progress import Progress
from newkind.trainer.ranks import Ranks
from tests.runs import settings, write_backbone


@pytest.fixture
def open_job(shards, backbone, tmp_path):
    def opened(**more):
        values = settings(
            shards, backbone, tmp_path / "run", data__cache=str(tmp_path / "cache"), **more
        )
        config = build_config({}, values)
        return Job(config, Materials.open(config, 1), Ranks(), Progress(quiet=True))

    return opened


def test_both_feeds_give_servings_centre_crop(open_job):
    cached, streaming = open_job(), open_job(data__cached_views=0)
    rows = np.array([50, 3, 21])
    pixels = np.stack([cached.preprocessing.prepare(cached.dataset.read(row)) for row in rows])
    expected = cached.encoder.prefix(torch.from_numpy(pixels))
    torch.testing.assert_close(next(streaming.open_feed().centre_views(rows)), expected)
    torch.testing.assert_close(
        next(cached.open_feed().centre_views(rows)), expected, atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("path", ["pairs", "from_device", "from_workers"])
def test_a_cached_pair_is_two_different_views_of_the_drawn_image(open_job, path):
    job = open_job(data__workers=1)
    seen = set()
    for step, tokens in enumerate(getattr(job.open_feed(), path)(range(4))):
        rows = job.sampler.draw(step).rows
        views = torch.stack(list(job.encoder.numbered_views([(rows, view) for view in range(3)])))
        error, numbers = (tokens[:, None] - views).abs().amax(dim=(3, 4)).min(dim=1)
        assert error.max() < 1e-2 and (numbers[0] != numbers[1]).float().mean() > 0.8
        seen |= set(numbers.flatten().tolist())
    assert seen == {0, 1, 2}


def test_streamed_views_depend_on_seed_image_and_step(open_job):
    views = open_job().encoder.views
    pair = views.pairs(np.array([4, 9]), seed=0, step=1)
    assert np.array_equal(pair[:, 1:], views.pairs(np.array([9]), seed=0, step=1))
    assert not np.array_equal(pair[0], pair[1])
    assert not np.array_equal(pair, views.pairs(np.array([4, 9]), seed=0, step=2))
    assert not np.array_equal(pair, views.pairs(np.array([4, 9]), seed=1, step=1))


def test_the_cache_is_shared_by_all_that_would_give_the_same_tokens(open_job, tmp_path):
    first = open_job()
    assert first.cache.missing(3) and first.open_feed() and not first.cache.missing(3)
    assert not open_job(train__seed=5, model__classes=7, objective__recipe="amend").cache.missing(3)
    assert {view for _, view in first.cache.missing(4)} == {3}

    retrained = write_backbone(tmp_path / "other", depth=3)
    for change in (
        {"data__flip": False},
        {"data__framing": "whole"},
        {"model__image_size": 40},
        {"model__trained_blocks": 2},
        {"model__backbone": str(retrained)},
    ):
        assert len(open_job(**change).cache.missing(1)) == len(first.cache.chunks)

    first.cache.chunks[0].file(1).write_bytes(b"cut off")
    assert first.cache.missing(3) == [(first.cache.chunks[0], 1)]


def test_the_cache_can_be_seen_and_cleared(open_job, tmp_path):
    job = open_job()
    assert job.open_feed()
    (tmp_path / "cache/views/mine.txt").write_text("not the cache's")
    assert "at 32 px" in CliRunner().invoke(app, ["cache", str(tmp_path / "cache")]).output
    assert not job.cache.missing(3)
    assert (
        "cleared" in CliRunner().invoke(app, ["cache", str(tmp_path / "cache"), "--clear"]).output
    )
    assert [file.name for file in (tmp_path / "cache/views").iterdir()] == ["mine.txt"]
