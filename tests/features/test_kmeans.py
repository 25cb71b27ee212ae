import math

import numpy as np
import pytest

from newkind.features.kmeans import kmeans
from newkind.runs.accuracy import matched_accuracy
from tests.runs.synthetic import blobs


def test_one_match_serves_old_and_new_classes_together():
    # Matched apart, cluster 7 would count for both classes, and New would be 1.
    accuracy = matched_accuracy(
        np.array([0, 0, 0, 1, 1]), np.full(5, 7), np.array([True] * 3 + [False] * 2)
    )
    assert accuracy == (0.6, 1.0, 0.0)


def test_the_match_is_the_best_one_and_not_the_greedy_one():
    truth = np.array([0] * 3 + [1] * 2 + [0] * 2)
    accuracy = matched_accuracy(truth, np.array([5] * 5 + [9] * 2), np.ones(7, bool))
    assert accuracy.all == pytest.approx(4 / 7)
    assert math.isnan(accuracy.new)


def test_plain_kmeans_finds_separate_classes_and_repeats_itself():
    features, _, truth = blobs([30] * 12, old=0)
    centres, assigned, _ = kmeans(features, 12, seed=3)
    assert matched_accuracy(truth, assigned, truth < 0).all == 1
    assert np.allclose(np.linalg.norm(centres, axis=1), np.ones(12))
    assert np.array_equal(centres, kmeans(features, 12, seed=3)[0])


def test_a_label_is_its_centre_even_with_gaps_and_a_wrong_label():
    features, labels, truth = blobs([30] * 6, old=4)
    labels[labels == 1] = -1
    wrong = int(np.argmax(labels == 0))
    labels[wrong] = 3
    _, assigned, _ = kmeans(features, 6, labels=labels, seed=0)
    assert assigned[wrong] == 3
    for old in (0, 2, 3):
        assert (assigned[(truth == old) & (labels < 0)] == old).all()
    assert len(set(assigned)) == 6


@pytest.mark.parametrize("labels", [[0, 0, -1], [0, 0, 0], [-1, -1, -1]])
def test_more_classes_than_distinct_images_still_gives_unit_centres(labels):
    features = np.eye(4)[[0, 0, 1]]
    centres, assigned, _ = kmeans(features, 5, labels=np.array(labels), seed=0)
    assert np.allclose(np.linalg.norm(centres, axis=1), np.ones(5))
    assert assigned[0] == assigned[1]


def test_the_quick_seeding_of_very_many_centres_still_finds_each_class(monkeypatch):
    monkeypatch.setattr("newkind.features.kmeans.MANY_CENTRES", 10)
    features, labels, truth = blobs([5] * 60, old=20)
    _, assigned, _ = kmeans(features, 60, labels=labels, seed=0)
    assert matched_accuracy(truth, assigned, truth < 20).all > 0.95
