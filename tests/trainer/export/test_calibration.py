import numpy as np
import pytest

from newkind.core.answers import probabilities
from newkind.trainer.export.calibration import calibrate, fit_temperature
from tests.serving.models import write_results


@pytest.mark.parametrize("temperature", [0.04, 0.25])
def test_many_held_out_images_give_the_true_temperature(temperature):
    random = np.random.default_rng(0)
    scores = random.normal(0, 0.2, (2000, 10))
    labels = random.multinomial(1, probabilities(scores, temperature)).argmax(axis=1)
    assert fit_temperature(scores, labels, 0.1) == pytest.approx(temperature, rel=0.1)


def test_few_held_out_images_move_it_little():
    assert fit_temperature(np.zeros((0, 3)), np.zeros(0, int), 0.05) == 0.05
    all_right = fit_temperature(0.3 * np.eye(3), np.arange(3), 0.1)
    assert 0.07 < all_right < 0.1  # the likelihood alone would take it to zero


def test_images_trained_on_with_their_labels_are_left_out(tmp_path):
    angles = np.concatenate([np.zeros(500), np.linspace(0, 0.5, 75), np.full(25, np.pi / 2)])
    embeddings = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    rows = np.arange(600)
    labels, held_out = np.where(rows < 510, 0, -1), (rows >= 500) & (rows < 510)
    results = write_results(tmp_path, embeddings, np.eye(2, dtype=np.float32), labels, held_out)

    calibration = calibrate(results)
    assert calibration.held_out_images == 10
    assert calibration.cluster_mix == (0.75, 0.25)
    assert (embeddings[500:].max(axis=1) < calibration.familiar_above[0]).sum() == 5
