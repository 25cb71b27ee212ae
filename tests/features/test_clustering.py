from dataclasses import replace

import numpy as np
import pytest

from newkind.runs.accuracy import matched
from newkind.trainer.prepare.frozen import FrozenClustering
from tests.features.samples import bursts, clustering, few_labels, sample_of
from tests.runs.synthetic import blobs


def test_a_large_class_with_few_labels_stays_whole():
    features, labels, truth = few_labels([500, 150, 40, 120], old=3, noise=1.2)
    clusters, used, even, _ = clustering(features, labels).partition(4)
    assert (used, even) == (4, False) and matched(truth, clusters).mean() > 0.9


@pytest.mark.parametrize("seed", [0, 4])
def test_the_true_count_does_not_cut_up_large_old_classes_to_make_all_equal(seed):
    sizes = [200, 60, 120, 30, 60, 10, 10, 10]
    features, labels, truth = few_labels(sizes, old=4, noise=1.7, seed=seed)
    clusters = clustering(features, labels).partition(len(sizes)).clusters
    assert matched(truth, clusters).mean() > 0.9


@pytest.mark.parametrize("sizes", [[60] * 6, [200, 40, 90, 60, 120, 70]])
def test_twice_the_true_count_leaves_the_spare_clusters_empty(sizes):
    features, labels, truth = blobs(sizes, old=3)
    clusters, used, even, _ = clustering(features, labels).partition(12)
    assert used == 6 and even == (len(set(sizes)) == 1)
    assert matched(truth, clusters).all()


@pytest.mark.parametrize("marked", [True, False])
def test_bursts_are_not_counted_as_classes(marked):
    features, labels, _, groups = bursts(*blobs([30] * 5, old=3, noise=1))
    found = clustering(features, labels, groups if marked else None, find_bursts=not marked)
    assert found.count() == 5 and found.pooled
    assert clustering(features, labels, find_bursts=False).count() > 10


def test_tiny_classes_are_not_taken_for_bursts():
    features, labels, _ = blobs([8] * 20, old=10, noise=0.3)
    assert len(set(clustering(features, labels).groups)) == len(labels)


def test_groups_of_mixed_classes_are_not_assigned_as_one():
    features, labels, truth = blobs([60] * 4, old=2)
    found = clustering(features, labels, np.arange(len(labels)) // 20, find_bursts=False)
    assert not found.pooled and matched(truth, found.partition(4).clusters).all()


def test_with_no_label_the_count_errs_high_and_the_clusters_are_pure():
    features, labels, truth = blobs([50] * 4, old=0)
    found = clustering(features, labels)
    clusters = found.partition(count := found.count()).clusters
    assert count == 10 and all(len(set(truth[clusters == c])) == 1 for c in set(clusters))


@pytest.mark.parametrize("images", [3, 9])
def test_identical_images_are_sorted_somehow(images):
    labels = np.array([0, 0] + [-1] * (images - 2))
    found = clustering(np.ones((images, 4)), labels)
    assert found.count() == 1 and np.isfinite(found.points).all()
    assert set(found.partition(2).clusters) <= {0, 1}


def test_classes_that_an_earlier_round_split_hide_no_new_one():
    features, labels, truth = blobs([60] * 6, old=2)
    halves = 2 * truth - 2 + np.arange(len(truth)) % 2  # classes 2 and 3 were clusters 2 to 5
    sample = replace(
        sample_of(features, labels), pseudo_labels=np.where(truth // 2 == 1, halves, labels)
    )
    frozen = FrozenClustering(sample, (), find_bursts=False, seed=0)
    assert frozen.count() == 6 + 2
    clusters = frozen.partition(8).clusters
    assert sorted(tuple(set(truth[clusters == new])) for new in (6, 7)) == [(4,), (5,)]
