"""The linear baseline."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from benchmarks.linear import ridge_scores
from newkind.features.ridge import RELATIVE_ALPHA
from newkind.features.vectors import one_hot
from tests.runs.synthetic import blobs


def test_ridge_scores_equal_a_balanced_scikit_learn_ridge():
    points, labels, _ = blobs([30, 10, 20], old=3, noise=2)
    known = labels >= 0
    weights = 1 / np.bincount(labels[known])[labels[known]]
    weights /= weights.mean()
    spread = np.trace(np.cov(points[known].T, aweights=weights, ddof=0))
    model = Ridge(RELATIVE_ALPHA * spread).fit(points[known], one_hot(labels[known], 3), weights)
    assert ridge_scores(points, labels) == pytest.approx(model.predict(points), abs=1e-3)
