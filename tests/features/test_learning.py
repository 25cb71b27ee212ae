"""What review computes from a person's answers, against slow or independent versions."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from newkind.features import self_training
from newkind.features.discrepancy import discrepancy
from newkind.features.label_noise import suspect_labels
from newkind.features.self_training import TrainingExamples, class_shares, fit_classifier
from newkind.features.softmax import fit_softmax
from newkind.features.vectors import one_hot, unit


def classes(sizes, noise, width=32):
    random = np.random.default_rng(0)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    centres = random.normal(size=(len(sizes), width))
    points = centres[truth] + noise * random.normal(size=(len(truth), width))
    return unit(points - points.mean(axis=0)), truth


def fit(points, truth, examples, rejections=()):
    rejected = np.zeros((len(points), truth.max() + 1), bool)
    for item, label in rejections:
        rejected[item, label] = True
    unlabelled = np.setdiff1d(np.arange(len(points)), examples)
    calibrating = np.ones(len(examples), bool)
    evidence = TrainingExamples(
        examples, truth[examples], calibrating, unlabelled, csr_array(rejected)
    )
    return fit_classifier(points, evidence)


def test_em_recovers_the_shares_of_overlapping_classes():
    means = np.array([0.0, 2.0, 4.0])
    random = np.random.default_rng(0)
    values = random.normal(np.repeat(means, [8000, 1500, 500]))
    likelihoods = softmax(norm.logpdf(values[:, None], means), axis=1)
    assert likelihoods.mean(axis=0)[0] < 0.7
    assert class_shares(likelihoods) == pytest.approx([0.8, 0.15, 0.05], abs=0.015)


def test_a_class_does_not_swell_because_it_was_searched_for(monkeypatch):
    points, truth = classes([600, 600, 50], noise=2)
    examples = np.r_[0:8, 600:608, 1200:1230]

    def predicted_size():
        return (np.delete(fit(points, truth, examples).ranking.classes[:, 0], examples) == 2).sum()

    with_fitted_sizes = predicted_size()
    monkeypatch.setattr(self_training, "class_shares", lambda _: 1)
    assert 15 <= with_fitted_sizes <= 50 < predicted_size()  # 20 are left


def test_rejections_teach_the_classifier_about_other_items():
    points, truth = classes([60, 60, 60], noise=0.5)
    points[120:] = unit(points[120:] + points[60:120].mean(axis=0))  # a missed look-alike of 1
    truth = truth.clip(max=1)
    examples = np.r_[0:10, 60:70]
    before = fit(points, truth, examples)
    after = fit(points, truth, examples, [(item, 1) for item in range(120, 130)])
    assert not (after.ranking.classes[120:130] == 1).any()
    assert before.support(points[130:])[:, 1].mean() > 0.3
    assert after.support(points[130:])[:, 1].mean() < 0.15
    assert (after.ranking.classes[70:120, 0] == 1).all()


def test_softmax_regression_is_scikit_learns_where_labels_are_whole():
    points, truth = classes([30, 40, 20], noise=3, width=8)
    weights = np.linspace(0.5, 2, len(truth))
    ours = fit_softmax(points.astype(float), one_hot(truth, 3) > 0, weights, penalty=0.5)
    theirs = LogisticRegression(C=2, fit_intercept=False, tol=1e-8)
    assert ours == pytest.approx(theirs.fit(points, truth, weights).coef_.T, abs=2e-3)


def test_a_partial_label_is_indifferent_between_the_classes_that_it_allows():
    point = np.ones((1, 1))
    scores = fit_softmax(point, np.array([[True, True, False]]), np.ones(1), penalty=0.01)[0]
    assert softmax(scores) == pytest.approx([0.5, 0.5, 0], abs=0.03)


def test_the_discrepancy_is_zero_for_fair_samples_and_large_for_another_class():
    points, _ = classes([300, 300], noise=1)
    fair = [discrepancy(points[start : start + 3], points[150:300]) for start in range(0, 150, 3)]
    assert np.mean(fair) == pytest.approx(0, abs=0.04)
    assert discrepancy(points[300:303], points[150:300]) > 1


def test_hard_items_are_not_listed_as_mistakes_but_wrong_labels_are():
    points, truth = classes([300] * 10, noise=1.6)
    alone = np.arange(len(truth))
    nearest_mean = (points @ unit(one_hot(truth, 10).T @ points).T).argmax(axis=1)
    assert (nearest_mean != truth).sum() > 100
    assert len(suspect_labels(points, truth, alone).indices) < 10

    planted = np.arange(0, 3000, 300)
    labels = truth.copy()
    labels[planted] = (truth[planted] + 1) % 10
    assert np.isin(planted, suspect_labels(points, labels, alone).indices[:15]).sum() >= 6
