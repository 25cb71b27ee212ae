import json

import numpy as np
import pytest
from PIL import Image

from newkind.datasets.packing import pack
from newkind.features.ridge import RELATIVE_ALPHA
from newkind.features.vectors import standardised, unit
from newkind.trainer.prepare.trial import Trial, best_middle_blocks
from tests.features.samples import sample_of
from tests.runs.synthetic import blobs
from tests.tiny import settings


def test_the_closed_form_equals_refitting_without_each_group():
    features, _, labels = blobs([8] * 3, old=3, noise=2)
    groups = np.arange(24) // 3
    errors = Trial(labels, groups).errors(features[:, None])
    points, targets = unit(standardised(features[:, None])), np.eye(3)[labels] - 1 / 3
    for group in range(8):
        x, y, out = points[groups != group], targets[groups != group], groups == group
        guess = points[out] @ np.linalg.solve(
            x.T @ x + RELATIVE_ALPHA * np.eye(x.shape[1]), x.T @ y
        )
        assert errors[out, 0] == pytest.approx(np.square(guess - targets[out]).sum(1), abs=1e-4)


@pytest.mark.parametrize("telling", [0, 1, 2])
def test_middle_blocks_join_only_where_they_tell_the_classes_apart(telling):
    signal, labels, _ = blobs([40] * 4, old=4, noise=2)
    blocks = np.random.default_rng(5).normal(size=(len(labels), 3, signal.shape[1]))
    blocks[:, telling] = signal
    chosen = best_middle_blocks(sample_of(blocks, labels))
    assert telling in chosen if telling else chosen == ()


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
def test_the_view_that_keeps_the_classes_apart_is_chosen(
    places, framing, flip, backbone, quickly, tmp_path, capsys
):
    more = dict(data__framing="auto", data__flip="auto", model__classes=2, train__epochs=1)
    quickly(settings(marked(tmp_path, places), backbone, tmp_path / "run", **more))
    data = json.loads((tmp_path / "run/config.json").read_text())["data"]
    assert (data["framing"], data["flip"]) == (framing, flip)
    assert f"framing: chose {framing}" in capsys.readouterr().out
