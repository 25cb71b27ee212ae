"""A model's guard against classes that it lacks: which images to flag, and how far to trust it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from newkind.features.novelty import (
    KernelClassifier,
    cross_fitted_scores,
    excess_below,
    fit_kernel_classifier,
)
from newkind.features.vectors import Affine, Floats, Groups, Labels, Points, rank_within
from newkind.features.whitening import fit_label_whitening

UNFAMILIAR_SHARE = 0.05  # of ordinary images
CLUSTER_EXAMPLES = 12  # groups that stand for a cluster with no labels
STEEPNESS = 4.0  # log-odds of being known, for each standard deviation of familiarity
HIGHEST_MIDPOINT = 0.75  # of the usual familiarity, since a clean pile has no unknown class


class NoveltyDetector(NamedTuple):
    classifier: KernelClassifier
    bar: float  # an image that is less familiar is flagged
    midpoint: float  # the familiarity at which an unknown class is as likely as a known one
    slope: float

    def familiarity(self, points: Points) -> Floats:
        return self.classifier.scores(points).max(axis=1)

    def chance_known(self, familiarity: Floats) -> Floats:
        return expit(self.slope * (familiarity - self.midpoint))


def fit_novelty_detector(
    points: Points, labels: Labels, clusters: Labels, groups: Groups, *, seed: int
) -> NoveltyDetector | None:
    """None if there are too few images.

    The bar is set on images that the detector has not learnt from, as fresh ones will be.

    Args:
        points: [n, D] in random order. They must not have been trained on these images.
        clusters: [n] each image's predicted class.
    """
    examples = _examples(labels, clusters, groups)
    is_example = examples >= 0
    unseen = ~np.isin(groups, groups[is_example])
    if len(np.unique(groups[is_example])) < 2 or not unseen.any():
        return None
    examples[is_example] = np.unique(examples[is_example], return_inverse=True)[1]

    mean = points.mean(axis=0)
    centred = points - mean
    whitening = fit_label_whitening(centred[is_example], examples[is_example], centred.T @ centred)
    classifier = fit_kernel_classifier(
        points[is_example], examples[is_example], examples.max() + 1, Affine(mean, whitening.matrix)
    )
    ordinary = classifier.scores(points[unseen]).max(axis=1)
    bar = np.quantile(ordinary, UNFAMILIAR_SHARE)

    familiarity = cross_fitted_scores(centred, examples, groups, seed=seed).max(axis=1)
    slope = STEEPNESS / max(float(familiarity[is_example].std()), 0.05)
    # The pile's images of unknown classes are those that make it less familiar than the examples.
    unknown_share = excess_below(familiarity[~is_example], familiarity[is_example])
    midpoint = np.quantile(ordinary, max(unknown_share, UNFAMILIAR_SHARE / 2))
    midpoint = min(midpoint, HIGHEST_MIDPOINT * np.median(familiarity[is_example]))
    return NoveltyDetector(classifier, float(bar), float(midpoint), slope)


def _examples(labels: Labels, clusters: Labels, groups: Groups) -> Labels:
    """The labels, and up to half of the groups of each cluster that has none."""
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    firsts = firsts[~np.isin(clusters[firsts], labels)]
    wanted = np.minimum(-(-np.bincount(clusters[firsts]) // 2), CLUSTER_EXAMPLES)
    chosen = firsts[rank_within(clusters[firsts]) < wanted[clusters[firsts]]]
    stands_for_cluster = np.isin(groups, groups[chosen]) & ~np.isin(clusters, labels)
    return np.where(labels >= 0, labels, np.where(stands_for_cluster, clusters, -1))
