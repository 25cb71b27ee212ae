"""Generated features in the form that the start reads."""

import numpy as np

from newkind.trainer.prepare.frozen import FrozenClustering
from newkind.trainer.prepare.sample import Sample
from tests.runs.synthetic import blobs, unit


def sample_of(features, labels, groups=None, held_out=None):
    """features: [n, D], or [n, 1 + M, D] with middle blocks 1 to M."""
    rows, blocks = np.arange(len(labels)), features if features.ndim == 3 else features[:, None]
    return Sample(
        rows,
        blocks.astype(np.float32),
        tuple(range(1, blocks.shape[1])),
        labels=labels,
        training_labels=labels,
        pseudo_labels=labels,
        held_out=np.full(len(rows), -1) if held_out is None else held_out,
        groups=rows if groups is None else groups,
        drawn=rows >= 0,
    )


def clustering(features, labels, groups=None, held_out=None, find_bursts=True):
    sample = sample_of(features, labels, groups, held_out)
    return FrozenClustering(sample, (), find_bursts=find_bursts, seed=0)


def few_labels(sizes, old, each=12, **more):
    """As `blobs`, with so many labels for each old class, however large it is."""
    features, _, truth = blobs(sizes, old=0, **more)
    labels = np.full(len(truth), -1)
    for label in range(old):
        labels[np.flatnonzero(truth == label)[:each]] = label
    return features, labels, truth


def bursts(features, labels, truth, frames=6, noise=0.04):
    """Each image as several near-identical frames. Also returns the groups."""
    groups = np.repeat(np.arange(len(labels)), frames)
    shake = noise * np.random.default_rng(1).normal(size=(len(groups), features.shape[1]))
    return unit(features[groups] + shake / 2), labels[groups], truth[groups], groups
