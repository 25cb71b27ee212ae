import numpy as np
import pytest

from newkind.core.answers import decide
from newkind.core.card import ModelCard
from newkind.core.familiarity import Familiarity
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
    groups = np.arange(450).repeat(frames)
    fitted = Familiarity.fit(draw(np.arange(450) % 3, 0, frames), groups, groups >= 0, 0.05)
    card_of("a", familiarity=fitted).save(tmp_path)

    def share(embeddings):
        answers = decide(ModelCard.load(tmp_path), embeddings, np.zeros((len(embeddings), 1)))
        return np.mean([answer.unfamiliar for answer in answers])

    assert 0.03 < share(draw(np.arange(3000) % 3, 1)) < 0.08
    assert share(draw(np.full(100, 3), 2)) == 1
