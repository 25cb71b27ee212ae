import numpy as np
import pytest

from newkind.features.kmeans import kmeans
from newkind.features.sizes import estimate_sizes
from newkind.features.whitening import fit_whitening
from newkind.runs.accuracy import matched_accuracy
from tests.runs.synthetic import blobs, unit


def estimate(sizes, classes):
    features, labels, _ = blobs(sizes, old=4)
    every = np.ones(len(labels), bool)
    return estimate_sizes(features, labels, every, old=4, new=classes - 4, seed=0)[0]


def test_old_classes_get_their_sizes_and_new_ones_share_the_rest():
    old, new = estimate([100, 60, 30, 10, 70, 10], 6)
    assert (old.tolist(), new) == ([100, 60, 30, 10], 80)


@pytest.mark.parametrize(
    ("sizes", "classes", "unevenness"),
    [
        ([50] * 8, 8, 0),
        ([50] * 4, 4, 0),
        ([55, 45, 54, 46, 50, 50], 6, 0),  # no more than counts vary by chance
        ([100, 60, 30, 10, 50, 50], 6, 0.66),  # sqrt(1150 - 50) / 50
        ([50] * 4 + [10] * 4, 8, 1.53),  # small new classes: log(51 / 11)
        ([50] * 8, 12, 0.67),  # too many classes: log(51 / 26)
    ],
)
def test_unevenness(sizes, classes, unevenness):
    assert estimate(sizes, classes).unevenness(classes - 4) == pytest.approx(unevenness, abs=0.03)


def test_labelled_images_added_to_a_sample_do_not_make_it_uneven():
    features, labels, _ = blobs([100] * 4 + [50] * 4, old=4)
    sizes = estimate_sizes(features, labels, labels < 0, old=4, new=4, seed=0)[0]
    assert sizes.even_count == 8 and sizes.unevenness(4) == 0


def test_whitening_finds_classes_under_a_nuisance_that_all_share():
    features, labels, truth = blobs([60] * 6, old=3, noise=0.3)
    nuisance = np.random.default_rng(0).normal(size=(len(truth), 12))
    features = unit(np.hstack([features, 0.7 * nuisance]))
    whitened = unit(fit_whitening(features, np.arange(len(truth)))(features))

    def accuracy(points):
        clusters = kmeans(points, 6, labels=labels, seed=0).clusters
        return matched_accuracy(truth, clusters, truth < 3).all

    assert accuracy(features) < 0.8 and accuracy(whitened) > 0.95
