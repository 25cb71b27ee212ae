import numpy as np
import pytest

from newkind.core.answers import probabilities
from newkind.features.temperature import fit_temperature
from newkind.trainer.finish.calibration import calibrate
from tests.serving.models import write_results


@pytest.mark.parametrize("temperature", [0.04, 0.25])
def test_many_held_out_images_give_the_true_temperature(temperature):
    random = np.random.default_rng(0)
    scores = random.normal(0, 0.2, (2000, 10))
    labels = random.multinomial(1, probabilities(scores, temperature)).argmax(axis=1)
    assert fit_temperature(scores, labels, prior=0.1) == pytest.approx(temperature, rel=0.1)


def test_few_held_out_images_move_it_little():
    assert fit_temperature(np.zeros((0, 3)), np.zeros(0, int), prior=0.05) == pytest.approx(0.05)
    all_right = fit_temperature(0.3 * np.eye(3), np.arange(3), prior=0.1)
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


def test_with_too_many_clusters_for_a_detector_the_best_score_decides(tmp_path, monkeypatch):
    monkeypatch.setattr("newkind.trainer.finish.calibration.MOST_CLUSTERS", 1)
    angles = np.linspace(0, 0.5, 100)
    embeddings = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    results = write_results(tmp_path, embeddings, np.eye(2, dtype=np.float32), -1, False)
    assert (embeddings.max(axis=1) < calibrate(results).familiar_above[0]).sum() == 6


def test_a_large_run_is_calibrated_on_a_sample_of_all_its_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("newkind.trainer.finish.calibration.SAMPLE_IMAGES", 200)
    monkeypatch.setattr("newkind.runs.results.BLOCK_ROWS", 300)
    axes = np.eye(3, dtype=np.float32)
    results = write_results(tmp_path, axes.repeat([1500, 500, 0], axis=0), axes[:2], -1, False)
    novelty = calibrate(results).novelty
    assert novelty.arrays["weights"].shape == (24, 2)
    assert (novelty.detector.familiarity(axes) < novelty.bar - 0.01).tolist() == [0, 0, 1]
