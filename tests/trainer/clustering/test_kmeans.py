import math

import numpy as np
import pytest
import torch

from newkind.runs.accuracy import matched_accuracy
from newkind.trainer.clustering.kmeans import kmeans, semi_supervised_kmeans
from tests.runs.synthetic import blobs


def tensors(*arrays):
    return map(torch.from_numpy, arrays)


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
    features, _, truth = tensors(*blobs([30] * 12, old=0))
    centres, assigned = kmeans(features, 12, seed=3)
    assert matched_accuracy(truth.numpy(), assigned.numpy(), truth.numpy() < 0).all == 1
    assert torch.allclose(centres.norm(dim=1), torch.ones(12))
    assert torch.equal(centres, kmeans(features, 12, seed=3)[0])


def test_a_label_is_its_centre_even_with_gaps_and_a_wrong_label():
    features, labels, truth = tensors(*blobs([30] * 6, old=4))
    labels[labels == 1] = -1
    wrong = int((labels == 0).nonzero()[0])
    labels[wrong] = 3
    _, assigned = semi_supervised_kmeans(features, labels, 6, seed=0)
    assert assigned[wrong] == 3
    for old in (0, 2, 3):
        assert (assigned[(truth == old) & (labels < 0)] == old).all()
    assert len(assigned.unique()) == 6


@pytest.mark.parametrize("labels", [[0, 0, -1], [0, 0, 0], [-1, -1, -1]])
def test_more_classes_than_distinct_images_still_gives_unit_centres(labels):
    features = torch.eye(4)[[0, 0, 1]]
    centres, assigned = semi_supervised_kmeans(features, torch.tensor(labels), 5, seed=0)
    assert torch.allclose(centres.norm(dim=1), torch.ones(5))
    assert assigned[0] == assigned[1]


def test_the_quick_seeding_of_very_many_centres_still_finds_each_class(monkeypatch):
    monkeypatch.setattr("newkind.trainer.clustering.kmeans.MANY", 10)
    features, labels, truth = tensors(*blobs([5] * 60, old=20))
    _, assigned = semi_supervised_kmeans(features, labels, 60, seed=0)
    assert matched_accuracy(truth.numpy(), assigned.numpy(), truth.numpy() < 20).all > 0.95
