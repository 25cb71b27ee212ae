import logging
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from newkind.core.errors import UserError
from newkind.datasets.packing import pack
from newkind.trainer.config.loading import build_config
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.prepare import auto, inputs, plan
from newkind.trainer.runtime.distributed import World
from tests.tiny import settings, write_blind, write_siglip


@pytest.fixture(scope="module")
def backbones(backbone, tmp_path_factory):
    root = tmp_path_factory.mktemp("backbones")
    return {
        "sighted": shutil.copytree(backbone, root / "sighted"),
        "siglip": write_siglip(root / "siglip"),
        "blind": write_blind(root / "blind"),
        "absent": root / "absent",
    }


@pytest.fixture
def choose(shards, backbones, tmp_path, monkeypatch, caplog):
    """Hold the trial among the named backbones. Gives the view and the training set."""
    monkeypatch.setattr(logging.getLogger("newkind"), "propagate", True)
    caplog.set_level(logging.INFO, "newkind")

    def chosen(*names, shards=shards, **more):
        values = settings(shards, "auto", tmp_path / "run", data__cache=tmp_path / "cache", **more)
        values["model.trial_backbones"] = [str(backbones[name]) for name in names]
        config = build_config({}, values)
        data = inputs.open_training_set(config, inputs.open_shards(config.data), "none", 1)
        return auto.choose_view(config, data, World()), data

    return chosen


@pytest.mark.parametrize(
    ("names", "winner"),
    [
        (("blind", "siglip"), "siglip"),
        (("siglip", "blind"), "siglip"),
        (("sighted", "siglip"), "sighted"),  # both are right on every item
        (("siglip", "sighted"), "siglip"),
    ],
)
def test_the_better_backbone_wins_and_the_first_wins_a_tie(names, winner, choose, backbones):
    view, _ = choose(*names)
    assert view.config.model.backbone == str(backbones[winner])
    assert view.config.model.trained_blocks == (0 if winner == "siglip" else 1)


def test_a_backbone_that_cannot_be_loaded_is_left_out_with_a_note(choose, backbones, caplog):
    view, _ = choose("absent", "siglip")
    assert view.config.model.backbone == str(backbones["siglip"])
    assert "absent is left out of the trial. Cannot load" in caplog.text
    with pytest.raises(UserError, match="Cannot load"):
        choose("absent")


def test_with_no_labels_only_the_first_backbone_is_loaded(choose, pictures, tmp_path, caplog):
    pack(None, pictures / "unlabelled", tmp_path / "shards")
    view, _ = choose("blind", "siglip", shards=tmp_path / "shards")
    assert view.config.model.backbone.endswith("blind") and "siglip" not in caplog.text


def test_the_plan_gives_the_cost_of_the_choice_and_no_path(choose, backbones):
    view, data = choose("blind", "siglip")
    feed = auto.choose_feed(view.config, data, view.backbone.prefix, World())
    text = plan.describe(view, data, feed, World())
    assert "backbone  siglip at 32 px" in text and "its cost  blind takes" in text
    assert str(backbones["siglip"].parent) not in text


def test_no_centre_view_is_computed_twice(choose, monkeypatch):
    encode, encoded = Encoder.encode, []

    def counting(encoder, images):
        encoded.extend(image.numpy().tobytes() for image in images if image.any())
        return encode(encoder, images)

    monkeypatch.setattr(Encoder, "encode", counting)
    view, data = choose("sighted", data__flip="auto", train__epochs=0, data__framing="auto")
    feed = auto.choose_feed(view.config, data, view.backbone.prefix, World(), view.centre_tokens)
    feed.prepare(World())
    assert len(encoded) == len(set(encoded)) == 68 + 20  # and the labelled items, framed whole

    encoded.clear()
    choose("sighted", data__flip="auto")
    assert len(encoded) == 20  # the mirrored copies alone
    cached, fresh = feed.centre_views(data.rows), feed.encoder.centre_views(data.rows)
    torch.testing.assert_close(next(cached), next(fresh), atol=1e-3, rtol=1e-3)


def marked(root, places):
    """Wide noisy pictures with a white band, whose place is the class."""
    random = np.random.default_rng(0)
    for name, columns in places.items():
        for index in range(24):
            pixels = random.integers(0, 90, (40, 120, 3), np.uint8)
            pixels[:, columns] = 255
            folder = root / (f"labelled/{name}" if index < 16 else "unlabelled")
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{name}{index}.png")
    pack(root / "labelled", root / "unlabelled", root / "shards")
    return root / "shards"


@pytest.mark.parametrize(
    ("places", "framing", "flip"),
    [
        ({"left": slice(44, 56), "right": slice(64, 76)}, "centre", False),
        ({"edges": np.r_[0:30, 90:120], "plain": slice(0)}, "whole", True),
    ],
)
def test_by_default_the_view_that_keeps_the_classes_apart_is_chosen(
    places, framing, flip, backbone, tmp_path
):
    values = settings(marked(tmp_path, places), backbone, tmp_path / "run", model__classes=2)
    del values["data.framing"], values["data.flip"]
    config = build_config({}, values)
    data = inputs.open_training_set(config, inputs.open_shards(config.data), "none", 1)
    chosen = auto.choose_view(config, data, World()).config.data
    assert (chosen.framing, chosen.flip) == (framing, flip)
