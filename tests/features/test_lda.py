import numpy as np

from newkind.features.lda import fit_discriminant
from newkind.runs.accuracy import matched
from tests.runs.synthetic import blobs


def test_even_classes_win_back_one_that_an_old_class_swallowed():
    features, labels, truth = blobs([60] * 4, old=2)
    start = np.where(truth == 2, 0, truth)
    start[np.flatnonzero(truth == 3)[:20]] = 2
    right = [
        matched(truth, fit.clusters).mean()
        for even in (False, True)
        for fit in [fit_discriminant(features, start, labels, np.arange(240), 5, 1, even=even)]
    ]
    assert right[0] < 0.8 and right[1] == 1
