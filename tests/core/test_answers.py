from collections import Counter

import numpy as np
import pytest

from newkind.core.answers import decide
from newkind.core.card import Calibration, Cluster, ModelCard
from newkind.core.images import Preprocessing
from newkind.serving.metrics import drift

NO_EMBEDDING = np.zeros((1, 2))


def card_of(*labels: str, **calibration) -> ModelCard:
    clusters = [Cluster(id=10 + n, label=label, status="new") for n, label in enumerate(labels)]
    return ModelCard(
        run_id="run",
        preprocessing=Preprocessing(size=8),
        clusters=clusters,
        calibration=Calibration(**calibration),
    )


def scores_for(*probabilities: float) -> np.ndarray:
    return 0.1 * np.log([probabilities]) + 0.5


def test_the_best_label_comes_with_the_next_best():
    [answer] = decide(card_of(*"abc"), NO_EMBEDDING, scores_for(0.25, 0.4, 0.35))
    assert (answer.cluster, answer.label, answer.confidence) == (11, "b", pytest.approx(0.4))
    assert [(other.label, other.confidence) for other in answer.alternatives] == [
        ("c", pytest.approx(0.35)),
        ("a", pytest.approx(0.25)),
    ]


def test_clusters_that_share_a_label_add_up():
    [answer] = decide(card_of(*"aba"), NO_EMBEDDING, scores_for(0.25, 0.4, 0.35))
    assert (answer.cluster, answer.label, answer.confidence) == (12, "a", pytest.approx(0.6))
    assert [other.label for other in answer.alternatives] == ["b"]


def test_no_images_give_no_answers():
    assert decide(card_of(*"ab"), np.zeros((0, 2)), np.zeros((0, 2))) == []


def test_drift_is_the_share_of_images_out_of_place_beyond_chance():
    card = card_of(*map(str, range(100)), cluster_mix=[0.01] * 100)
    same = Counter((10 + np.random.default_rng(0).integers(100, size=500)).tolist())
    assert drift(card, same) < 0.03
    half_missing = Counter(dict.fromkeys(range(10, 60), 10_000))
    assert drift(card, half_missing) == pytest.approx(0.5, abs=0.01)
