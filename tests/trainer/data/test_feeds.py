import os
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from newkind.cli.main import app
from newkind.core.cache_folder import entries
from newkind.core.errors import TransientError, UserError
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.data.views import Views
from newkind.trainer.runtime.distributed import World
from tests.tiny import open_feed, settings, write_backbone


@pytest.fixture
def feed_with(shards, backbone, tmp_path):
    def opened(**more):
        values = settings(
            shards, backbone, tmp_path / "run", data__cache=str(tmp_path / "cache"), **more
        )
        return open_feed(values)[-1]

    return opened


def prepared(feed):
    feed.prepare(World())
    return feed


def test_both_feeds_give_servings_centre_crop(feed_with):
    cached, streaming = feed_with(), feed_with(data__cached_views=0)
    rows = np.array([50, 3, 21])
    views = cached.encoder.views
    pixels = np.stack([views.preprocessing.prepare(views.dataset.read(row)) for row in rows])
    expected = cached.encoder.prefix(torch.from_numpy(pixels))
    torch.testing.assert_close(next(prepared(streaming).centre_views(rows)), expected)
    torch.testing.assert_close(
        next(prepared(cached).centre_views(rows)), expected, atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("path", ["pairs", "from_device", "from_workers"])
def test_a_cached_pair_is_two_different_views_of_the_drawn_image(feed_with, path):
    feed = feed_with(data__workers=1)
    seen = set()
    for step, tokens in enumerate(getattr(prepared(feed), path)(range(4))):
        rows = feed.sampler.draw(step).rows
        pixels = feed.encoder.pixels([(rows, view) for view in range(3)])
        views = torch.stack([feed.encoder.encode(images) for images in pixels])
        error, numbers = (tokens[:, None] - views).abs().amax(dim=(3, 4)).min(dim=1)
        assert error.max() < 1e-2 and (numbers[0] != numbers[1]).float().mean() > 0.8
        seen |= set(numbers.flatten().tolist())
    assert seen == {0, 1, 2}


def test_streamed_views_depend_on_seed_image_and_step(feed_with):
    views = feed_with().encoder.views
    samples = [(row, views.dataset.read(row)) for row in (4, 9)]
    pair = views.pairs(samples, seed=0, step=1)
    assert np.array_equal(pair[:, 1:], views.pairs(samples[1:], seed=0, step=1))
    assert not np.array_equal(pair[0], pair[1])
    assert not np.array_equal(pair, views.pairs(samples, seed=0, step=2))
    assert not np.array_equal(pair, views.pairs(samples, seed=1, step=1))


@pytest.mark.parametrize(("first", "workers"), [(0, 0), (3, 0), (7, 2)])
def test_a_streamed_batch_holds_the_images_that_it_names(feed_with, first, workers):
    feed = feed_with(data__cached_views=0, data__workers=workers)
    views, steps = feed.encoder.views, range(first, 20)
    for step, batch in zip(steps, feed.batches(steps), strict=True):
        samples = [(row, views.dataset.read(row)) for row in batch.ids.tolist()]
        pixels = torch.from_numpy(views.pairs(samples, seed=feed.seed, step=step))
        assert torch.equal(batch.tokens.flatten(0, 1), feed.encoder.encode(pixels.flatten(0, 1)))


def test_the_cache_decodes_an_image_once_for_all_its_views(feed_with, monkeypatch):
    decoded, canvas = [], Views.canvas
    monkeypatch.setattr(Views, "canvas", lambda *a: decoded.append(a[1]) or canvas(*a))
    assert prepared(feed_with()).rows.tolist() == decoded


def test_tokens_that_overflow_are_not_cached(feed_with, monkeypatch):
    feed = feed_with()
    monkeypatch.setattr(Encoder, "encode", lambda _, images: torch.full((len(images), 2, 2), -1e6))
    with pytest.raises(UserError, match="do not fit 16 bits"):
        prepared(feed)


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, 10)])
def test_a_cache_file_lost_in_mid_run_is_named_and_built_again(feed_with, damage):
    feed = prepared(feed_with())
    expected = next(feed.centre_views(feed.rows))
    damage(feed.cache.chunks[1].file(0))
    with pytest.raises(TransientError, match="has left the cache"):
        next(feed.centre_views(feed.rows))
    assert torch.equal(next(prepared(feed).centre_views(feed.rows)), expected)


def test_the_cache_is_shared_by_all_that_would_give_the_same_tokens(feed_with, tmp_path):
    first = feed_with()
    assert first.cache.missing(3) and prepared(first) and not first.cache.missing(3)
    assert not feed_with(train__seed=5, model__classes=7, objective__recipe="amend").cache.missing(
        3
    )
    assert {view for _, view in first.cache.missing(4)} == {3}

    retrained = write_backbone(tmp_path / "other", depth=3)
    for change in (
        {"data__framing": "whole"},
        {"model__image_size": 40},
        {"model__trained_blocks": 2},
        {"model__backbone": str(retrained)},
    ):
        assert len(feed_with(**change).cache.missing(1)) == len(first.cache.chunks)

    first.cache.chunks[0].file(1).write_bytes(b"cut off")
    assert first.cache.missing(3) == [(first.cache.chunks[0], 1)]


def test_the_cache_can_be_seen_and_cleared(feed_with, tmp_path):
    feed = feed_with()
    assert prepared(feed)
    (tmp_path / "cache/views/mine.txt").write_text("not the cache's")
    assert "at 32 px" in CliRunner().invoke(app, ["cache", str(tmp_path / "cache")]).output
    assert [entry.clear() for entry in entries(tmp_path / "cache")] == [False]  # it is in use
    assert not feed.cache.missing(3)
    del feed
    assert (
        "cleared" in CliRunner().invoke(app, ["cache", str(tmp_path / "cache"), "--clear"]).output
    )
    assert [file.name for file in (tmp_path / "cache/views").iterdir()] == ["mine.txt"]


def test_the_centre_view_is_computed_in_fp32_and_shared_by_flips_and_precisions(feed_with):
    rough = prepared(feed_with(data__flip=False, train__precision="bf16"))
    usual = feed_with()
    assert {view for _, view in usual.cache.missing(3)} == {1, 2}
    rows = usual.rows[:9]
    expected = next(usual.encoder.centre_views(rows))
    torch.testing.assert_close(next(rough.served_views(rows)), expected, atol=1e-3, rtol=1e-3)
