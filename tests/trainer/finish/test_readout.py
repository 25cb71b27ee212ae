import numpy as np
import pytest

from newkind.features.vectors import sums, unit
from newkind.runs.accuracy import matched
from newkind.trainer.finish.readout import fit_readout
from tests.features.samples import clustering
from tests.runs.synthetic import blobs


def served(features, labels, truth, trained, clusters, anchored=True):
    """Each image's cluster, when half of the labels were held out and training ended so."""
    held = (labels >= 0) & (np.arange(len(labels)) % 2 == 0)
    frozen = clustering(features, np.where(held, -1, labels), held_out=np.where(held, labels, -1))
    learnt = unit(sums(trained, clusters))
    readout, prototypes = fit_readout(frozen, trained, learnt, anchored=anchored)
    inputs = np.hstack([features, trained])[:, : len(readout.mean)]
    embeddings = unit((inputs - readout.mean) @ readout.matrix)
    scores = embeddings @ prototypes.T + readout.biases
    return matched(truth, scores.argmax(axis=1)).mean(), readout


def test_training_that_ruins_the_old_classes_is_left_out():
    features, labels, truth = blobs([60] * 4, old=2)
    shuffled = np.random.default_rng(0).permutation(truth)
    ruined = np.eye(4, dtype="f")[shuffled]
    accuracy, readout = served(features, labels, truth, ruined, shuffled, anchored=False)
    assert accuracy == 1
    assert len(readout.matrix) == features.shape[1]


def test_what_training_learnt_beyond_the_frozen_features_is_kept():
    features, labels, truth = blobs([60] * 4, old=2, noise=4)
    assert matched(truth, clustering(features, labels).partition(4).clusters).mean() < 0.8
    noise = 0.1 * np.random.default_rng(0).normal(size=(len(truth), 4))
    assert served(features, labels, truth, unit(np.eye(4)[truth] + noise), truth)[0] > 0.98


def test_the_frozen_axes_read_nothing_that_was_trained():
    features, labels, truth = blobs([60] * 4, old=2)
    trained = unit(np.eye(4)[truth] + 0.1 * np.random.default_rng(0).normal(size=(240, 4)))
    readout = served(features, labels, truth, trained, truth)[1]
    assert np.abs(readout.matrix[-4:]).max() > 0.01
    assert readout.matrix[-4:] @ readout.frozen_axes == pytest.approx(0, abs=1e-5)
