import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from newkind.features import estimator
from newkind.features.estimator import CategoryDiscovery
from newkind.runs.accuracy import matched
from tests.runs.synthetic import blobs


@parametrize_with_checks([CategoryDiscovery()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_labels_keep_their_numbers_and_new_classes_follow_them():
    features, labels, truth = blobs([60, 40, 90, 30, 50], old=3)
    numbers = np.array([7, 2, 40, -1])
    finder = CategoryDiscovery().fit(features[:-40], numbers[labels[:-40]])
    assert finder.classes_.tolist() == [2, 7, 40, 41, 42]
    found = np.concatenate([finder.labels_, finder.predict(features[-40:])])
    assert matched(truth, found).all()
    assert np.array_equal(found[truth < 3], numbers[truth[truth < 3]])


def test_a_large_set_is_fitted_on_a_sample_and_its_candidates_are_rows_of_the_whole(monkeypatch):
    monkeypatch.setattr(estimator, "SAMPLE", 300)
    features, labels, truth = blobs([300, 200, 100], old=2)
    finder = CategoryDiscovery().fit(features, labels, groups=[f"g{n}" for n in range(600)])
    assert matched(truth, finder.labels_).all()
    rows = np.concatenate(finder.candidates_)
    assert (labels[rows] == -1).all() and rows.max() > 400


def test_a_frame_of_another_class_is_not_overruled_by_its_burst():
    things, labels, truth = blobs([30, 30, 30], old=3)
    groups = np.repeat(np.arange(90), 5)
    features = things[groups] + 0.01 * np.random.default_rng(0).normal(size=(450, 48))
    labels, truth = labels[groups], truth[groups]
    stray, host = (np.flatnonzero((labels < 0) & (truth == each))[0] for each in (0, 1))
    groups[stray] = groups[host]
    assert np.array_equal(CategoryDiscovery().fit_predict(features, labels, groups), truth)


@pytest.mark.parametrize(
    ("n_classes", "labels", "advice"),
    [
        (1, [0, 0, 1, 1, -1, -1], "from 2 to 6"),
        (None, ["a", "a", "b", "b", "", ""], "factorize"),
        (None, [0, 1, -1, -1, -1, -1], "give n_classes"),
    ],
)
def test_mistakes_are_explained(n_classes, labels, advice):
    with pytest.raises(ValueError, match=advice):
        CategoryDiscovery(n_classes).fit(blobs([3, 3], old=0)[0], labels)
