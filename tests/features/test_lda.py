import numpy as np

from newkind.features.lda import fit_discriminant
from newkind.runs.accuracy import matched
from tests.features.samples import few_labels
from tests.runs.synthetic import blobs, unit


def test_even_classes_win_back_one_that_an_old_class_swallowed():
    features, labels, truth = blobs([60] * 4, old=2)
    start = np.where(truth == 2, 0, truth)
    start[np.flatnonzero(truth == 3)[:20]] = 2
    right = [
        matched(truth, fit.clusters).mean()
        for even in (False, True)
        for fit in [fit_discriminant(features, start, labels, np.arange(240), 5, even=even)]
    ]
    assert right[0] < 0.8 and right[1] == 1


def test_the_scores_give_the_clusters_and_never_an_empty_one():
    features, labels, truth = few_labels([300, 30], old=2, each=5, noise=2)
    fit = fit_discriminant(features, truth, labels, np.arange(330), 4)
    embeddings = unit(fit.projection(features))
    assert np.array_equal((embeddings @ fit.means.T + fit.biases).argmax(axis=1), fit.clusters)
    assert set(fit.clusters) == {0, 1} and np.mean(fit.clusters == truth) > 0.95
