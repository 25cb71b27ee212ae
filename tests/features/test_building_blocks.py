"""Each building block against scikit-learn, or against a slow, literal version."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.neighbors import NearestNeighbors

from newkind.features import neighbours
from newkind.features.kmeans import kmeans
from newkind.features.lda import fit_discriminant
from newkind.features.neighbours import knn, knn_within
from newkind.features.ridge import fit_ridge, leave_group_out
from newkind.features.vectors import unit
from newkind.features.whitening import principal_axes, whitening_matrix
from tests.runs.synthetic import blobs


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("k", [1, 7, 50])
def test_knn_equals_scikit_learn_across_blocks(k, monkeypatch):
    monkeypatch.setattr(neighbours, "SCORES_AT_ONCE", 400)
    queries, bank = unit(normal(30, 8)), unit(normal(50, 8, seed=1))
    search = NearestNeighbors(n_neighbors=k, metric="cosine").fit(bank)
    distances, indices = search.kneighbors(queries)
    found = knn(queries, bank, k)
    assert np.array_equal(found.indices, indices)
    assert found.similarities == pytest.approx(1 - distances, abs=1e-5)


def test_knn_within_skips_the_own_group():
    points, groups = unit(normal(30, 8)), np.arange(30) // 3
    scores = np.where(groups[:, None] == groups, -9, points @ points.T)
    assert np.array_equal(knn_within(points, 5, groups).indices, np.argsort(-scores)[:, :5])


def test_knn_of_an_empty_bank_is_empty():
    assert knn(unit(normal(3, 8)), np.empty((0, 8)), 5).indices.shape == (3, 0)


def test_full_whitening_equals_scikit_learns_up_to_scale_and_rotation():
    points = normal(200, 6) @ normal(6, 6, seed=1)
    centred = points - points.mean(axis=0)
    ours = pairwise_distances(centred @ whitening_matrix(centred.T @ centred, shrinkage=0))
    theirs = pairwise_distances(PCA(whiten=True).fit_transform(points))
    assert ours / ours.mean() == pytest.approx(theirs / theirs.mean(), abs=1e-4)
    overlap = PCA(2).fit(points).components_ @ principal_axes(centred, 2)[:, ::-1]
    assert np.abs(overlap) == pytest.approx(np.eye(2), abs=1e-4)


def test_ridge_equals_scikit_learn():
    points, targets, weights = normal(40, 6), normal(40, 3, seed=1), np.exp(normal(40, seed=2))
    theirs = Ridge(0.7, fit_intercept=False).fit(points, targets, weights).coef_.T
    assert fit_ridge(points, targets, alpha=0.7, weights=weights) == pytest.approx(theirs)


@pytest.mark.parametrize("width", [5, 40])
@pytest.mark.parametrize("group_size", [1, 4])
def test_leaving_a_group_out_equals_fitting_without_it(width, group_size):
    points, targets, weights = normal(24, width), normal(24, 3, seed=1), np.exp(normal(24, seed=2))
    groups = np.arange(24) % (24 // group_size)
    given = groups if group_size > 1 else None
    predicted = leave_group_out(points, targets, alpha=0.7, weights=weights, groups=given)
    for group in set(groups):
        kept = groups != group
        model = Ridge(0.7, fit_intercept=False).fit(points[kept], targets[kept], weights[kept])
        assert predicted[~kept] == pytest.approx(model.predict(points[~kept]))


def test_kmeans_finds_the_clusters_that_scikit_learn_does():
    points = blobs([40] * 6, old=0)[0]
    theirs = KMeans(6, n_init=10, random_state=0).fit_predict(points)
    assert adjusted_rand_score(theirs, kmeans(points, 6, seed=0).clusters) == 1


def test_lda_with_every_label_agrees_with_scikit_learn_where_class_means_do_not():
    classes = np.arange(600) % 4
    points = 4 * np.eye(4, 6)[classes] + normal(600, 6)
    points += 4 * normal(600, 1, seed=1) * [1, -1, 1, -1, 0, 0]
    theirs = LinearDiscriminantAnalysis().fit(points, classes).predict(points)
    ours = fit_discriminant(points, classes, classes, np.arange(600), 4).clusters
    by_means = kmeans(unit(points), 4, labels=classes, seed=0).centres @ points.T
    assert np.mean(ours == theirs) > 0.9
    assert np.mean(by_means.argmax(axis=0) == theirs) < 0.8
