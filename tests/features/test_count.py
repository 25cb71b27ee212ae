import numpy as np
import pytest

from newkind.features import count as count_module
from newkind.features import hierarchy
from newkind.features.neighbours import knn_within
from tests.features.samples import clustering
from tests.runs.synthetic import blobs, unit


@pytest.fixture(autouse=True)
def fewer_trees(monkeypatch):
    monkeypatch.setattr(count_module, "TREES", 5)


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
    assert count(*blobs(sizes, old=old)[:2]).classes == len(sizes)


@pytest.mark.parametrize("new", [0, 3])
def test_rare_labels_and_classes_missing_from_the_pile_invent_no_class(new):
    features, labels, truth = blobs([40, 40, 20, 2, 80] + [40] * new, old=5)
    labels[np.isin(truth, (2, 3))] = truth[np.isin(truth, (2, 3))]
    labels[np.flatnonzero(labels == 4)[2:]] = -1
    assert count(features, labels).classes == 5 + new
    gapped, alone = np.where(labels < 0, -1, 3 * labels + 1), np.arange(len(labels))
    census = count_module.take_census(features, gapped, alone, np.full(len(alone), -1), seed=0)
    assert census.estimate.classes == 5 + new


def test_the_labels_set_how_fine_a_class_is():
    # Six families of three species, in the same features. Half of the families are labelled.
    features, labels, species = blobs([20] * 18, old=9, noise=0.6)
    family = species // 3
    features = unit(features + 1.2 * np.eye(6, features.shape[1])[family])
    assert count(features, labels).classes == 18
    assert count(features, np.where(labels < 0, -1, family)).classes == 6


def test_a_small_new_class_is_found_between_the_two_halves_of_a_large_old_one():
    features, labels, truth = blobs([150, 150, 100, 25], old=3, noise=0.9)
    features = unit(features + 2 * np.eye(2, features.shape[1])[(truth == 2).astype(int)])
    assert count(features, np.where(labels == 1, 0, labels)).classes == 3


def test_the_estimate_repeats_itself_and_is_the_peak_of_its_curve():
    features, labels, _ = blobs([25] * 8, old=4)
    estimate = count(features, labels)
    assert estimate == count(features, labels)
    assert dict(estimate.curve)[8] == max(score for _, score in estimate.curve)


def test_identical_images_and_an_empty_pile_hold_no_new_class():
    features, labels = np.full((40, 4), 0.5, np.float32), np.tile([0, -1, 1, -1], 10)
    assert count(features, labels).classes == 2
    assert count(features, np.abs(labels)).classes == 2


def test_one_label_a_class_cannot_say_what_a_class_is():
    features, *_ = blobs([10, 10], old=0)
    assert not clustering(features, np.array([0, 1] + [-1] * 18)).can_count


def test_the_tree_is_that_of_merging_the_strongest_pair_again_and_again():
    points = blobs([20, 20], old=0, noise=3)[0]
    neighbours = knn_within(points, 12).indices
    weights = hierarchy._graph(neighbours, np.random.default_rng(1)).toarray()
    tree = hierarchy.grow_tree(points, neighbours, np.random.default_rng(1))

    def strength(a, b):
        return weights[np.ix_(a, b)].sum() / (weights[a].sum() * weights[b].sum())

    clusters = [[n] for n in range(40)]
    for height in tree.heights:
        pairs = [(a, b) for a in clusters for b in clusters if a < b]
        a, b = max(pairs, key=lambda pair: strength(*pair))
        assert height == pytest.approx(-np.log(strength(a, b)))
        clusters = [c for c in clusters if c not in (a, b)] + [a + b]
        found = tree.top(len(clusters))[0]
        assert all(len(set(found[cluster])) == 1 for cluster in clusters)
    assert len(clusters) == 1


def test_a_graph_in_many_parts_with_tied_edges_still_gives_one_whole_tree():
    points = blobs([2] * 150, old=0, noise=0.05)[0]
    tree = hierarchy.grow_tree(points, knn_within(points, 1).indices, np.random.default_rng(0))
    assert sorted(tree.merges.ravel()) == list(range(598))
    assert tree.totals(np.ones((300, 1)))[-1] == 300
    assert (np.diff(tree.heights) >= 0).all()


def test_a_crowd_of_copies_merges_in_few_rounds(monkeypatch):
    rounds, merge = [], hierarchy._mutual_best
    monkeypatch.setattr(hierarchy, "_mutual_best", lambda *a: rounds.append(1) or merge(*a))
    monkeypatch.setattr(hierarchy, "CROWD", 50)
    points = blobs([30] * 5, old=0)[0][[*range(150), *[0] * 1000]]
    hierarchy.grow_tree(points, knn_within(points, 12).indices, np.random.default_rng(0))
    assert len(rounds) < 50
