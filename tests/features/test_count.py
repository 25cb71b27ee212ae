import numpy as np
import pytest

from tests.features.samples import clustering, few_labels
from tests.runs.synthetic import blobs, unit


def count(features, labels):
    return clustering(features, labels).count()


@pytest.mark.parametrize(
    ("sizes", "old"),
    [
        pytest.param([30] * 20, 8, id="balanced"),
        pytest.param([15] * 4, 2, id="60 images"),
        pytest.param([20] * 3, 1, id="one old class"),
        pytest.param([120, 20, 60, 30, 150, 15, 40, 20], 4, id="long tail"),
        pytest.param([30] * 13, 12, id="one new class"),
        pytest.param([60] * 6 + [900], 5, id="a new class fills the pile"),
        pytest.param([30] * 10, 10, id="no new class"),
        pytest.param([200, 20, 60, 8], 4, id="no new class, long tail"),
        pytest.param([60], 1, id="one class in all"),
    ],
)
def test_separate_classes_are_counted_exactly(sizes, old):
    assert count(*blobs(sizes, old=old)[:2]) == len(sizes)


@pytest.mark.parametrize("new", [0, 3])
def test_rare_labels_and_classes_missing_from_the_pile_invent_no_class(new):
    features, labels, truth = blobs([40, 40, 20, 2, 80] + [40] * new, old=5)
    labels[np.isin(truth, (2, 3))] = truth[np.isin(truth, (2, 3))]
    labels[np.flatnonzero(labels == 4)[2:]] = -1
    assert count(features, labels) == 5 + new


def test_new_classes_of_one_family_are_told_apart_as_the_labelled_ones_are():
    features, labels, species = blobs([20] * 18, old=9, noise=0.6)
    features = unit(features + 1.2 * np.eye(6, features.shape[1])[species // 3])
    assert count(features, labels) == 18


def test_a_small_new_class_is_found_between_the_two_halves_of_a_large_old_one():
    features, labels, truth = blobs([150, 150, 100, 25], old=3, noise=0.9)
    features = unit(features + 2 * np.eye(2, features.shape[1])[(truth == 2).astype(int)])
    assert count(features, np.where(labels > 0, labels - 1, labels)) == 3


def test_rare_classes_that_the_features_separate_are_found_with_few_labels():
    features, labels, truth = few_labels([200, 150, 100, 60, 8, 9, 12, 16], old=4, each=8)
    found = clustering(features, labels)
    assert found.count() == 8
    clusters = found.partition(8).clusters
    classes = [tuple(set(truth[clusters == new])) for new in range(4, 8)]
    assert sorted(classes) == [(4,), (5,), (6,), (7,)]


@pytest.mark.parametrize("even_in", ["total", "the pile"])
def test_the_true_count_of_even_classes_uses_every_cluster_of_a_small_noisy_pile(even_in):
    sizes = [28] * 10 if even_in == "total" else [37] * 5 + [20] * 5
    features, labels, _ = few_labels(sizes, old=5, each=17, noise=2.2)
    clusters = clustering(features, labels).partition(10).clusters
    assert np.bincount(clusters[labels < 0], minlength=10)[5:].min() >= 5


def test_identical_images_and_an_empty_pile_hold_no_new_class():
    features, labels = np.full((40, 4), 0.5, np.float32), np.tile([0, -1, 1, -1], 10)
    assert count(features, labels) == 2
    assert count(features, np.abs(labels)) == 2


def test_one_label_a_class_cannot_say_what_a_class_is():
    features, *_ = blobs([10, 10], old=0)
    assert not clustering(features, np.array([0, 1] + [-1] * 18)).can_count


def test_a_true_count_does_not_cut_up_one_large_old_class_to_fill_its_clusters():
    features, labels, truth = few_labels([110, 24, 24, 24, 24, 2, 2, 2], old=5, noise=1.2)
    clusters = clustering(features, labels).partition(8).clusters
    assert set(clusters[truth == 0]) == {0}


def test_a_cluster_that_is_part_of_an_old_class_is_doubted_and_a_new_class_is_not():
    features, labels, truth = few_labels([100, 60, 60, 40], old=3)
    half_of_the_first = (truth == 0) & (labels < 0) & (np.arange(len(truth)) % 2 == 0)
    chances = clustering(features, labels).chance_real(np.where(half_of_the_first, 4, truth), 5)
    assert chances[:4].min() > 0.95 and chances[4] < 0.5
