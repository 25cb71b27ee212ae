import json

import numpy as np
import pytest

from newkind.core.answers import decide
from newkind.core.card import Calibration, Cluster, ModelCard
from newkind.core.errors import UserError
from tests.core.test_answers import card_of

PLAIN = card_of(*"ab", familiar_above=[0.9, 0.9])
CLUSTERS = [Cluster(id=id, label=label, status="new") for id, label in enumerate("xyz")]
HEADED = PLAIN.with_head(
    np.array([[0, 0], [0, 2], [2, 0]]), np.array([1, 0, 0]), CLUSTERS, Calibration(temperature=1)
)


def version(folder):
    return json.loads((folder / "model.json").read_text())["format_version"]


def test_a_head_replaces_the_scores_and_leaves_what_is_unfamiliar(tmp_path):
    HEADED.save(tmp_path)
    card = ModelCard.load(tmp_path)
    assert card.id == HEADED.id
    first, second = decide(card, np.eye(2), np.array([[1.0, 0], [0, 0.5]]))
    assert (first.label, first.unfamiliar, second.label, second.unfamiliar) == (
        "z",
        False,
        "y",
        True,
    )
    assert first.confidence == pytest.approx(np.e**2 / (np.e**2 + np.e + 1))


def test_only_a_folder_with_a_head_needs_the_newer_format(tmp_path):
    HEADED.save(tmp_path)
    assert version(tmp_path) == 2
    ModelCard.load(tmp_path).without_head().save(tmp_path)
    assert version(tmp_path) == 1
    assert ModelCard.load(tmp_path).id == PLAIN.id != HEADED.id
    assert [file.name for file in tmp_path.iterdir()] == ["model.json"]


def test_a_damaged_head_is_refused(tmp_path):
    HEADED.save(tmp_path)
    [file] = tmp_path.glob("*.npz")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(UserError, match="does not match its checksum"):
        ModelCard.load(tmp_path)
    file.unlink()
    with pytest.raises(UserError, match="is missing"):
        ModelCard.load(tmp_path)
