import numpy as np
import pytest

from newkind.core.answers import decide
from newkind.core.card import ModelCard
from newkind.core.familiarity import Novelty
from newkind.features.unknown import fit_novelty_detector
from tests.core.test_answers import card_of

CENTRES = np.eye(4, 32)
SPREADS = np.array([0.03, 0.06, 0.12, 0.06])


def draw(classes, seed, frames=1):
    random = np.random.default_rng(seed)
    objects = CENTRES[classes] + random.normal(size=(len(classes), 32)) * SPREADS[classes, None]
    points = objects.repeat(frames, axis=0) + random.normal(0, 0.002, (len(classes) * frames, 32))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("frames", [1, 6])
def test_the_bar_holds_for_fresh_images_and_catches_another_class(frames, tmp_path):
    groups = np.arange(900).repeat(frames)
    clusters = groups % 3
    labels = np.where((groups < 90) & (clusters < 2), clusters, -1)  # the third is a new cluster
    points = draw(np.arange(900) % 3, 0, frames)
    detector = fit_novelty_detector(points, labels, clusters, groups, seed=0)
    card_of("a", novelty=Novelty.of(detector)).save(tmp_path)
    card = ModelCard.load(tmp_path)
    assert card.model_dump()["format_version"] == 3

    fresh, strange = (
        decide(card, embeddings, np.zeros((len(embeddings), 1)))
        for embeddings in (draw(np.arange(3000) % 3, 1), draw(np.full(100, 3), 2))
    )
    assert 0.03 < np.mean([answer.unfamiliar for answer in fresh]) < 0.08
    assert np.mean([answer.unfamiliar for answer in strange]) > 0.95
    assert np.median([answer.confidence for answer in fresh]) > 0.9
    assert np.median([answer.confidence for answer in strange]) < 0.5
