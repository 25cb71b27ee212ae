"""A model's guard against classes that it lacks: which images to flag, and how far to trust it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from newkind.features.novelty import KernelClassifier, fit_kernel_classifier
from newkind.features.vectors import Affine, Floats, Groups, Labels, Points, rank_within
from newkind.features.whitening import fit_label_whitening

UNFAMILIAR_SHARE = 0.06  # of the pile
CLUSTER_EXAMPLES = 12  # groups that stand for a cluster with no labels

# The chance that an image is of a known class is a logistic function of its familiarity, in units
# of the pile's median. These were fitted on the piles of `benchmarks.redrawn`.
MIDPOINT = 0.3
STEEPNESS = 5.0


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
    points: Points, labels: Labels, clusters: Labels, groups: Groups
) -> NoveltyDetector | None:
    """None if there are too few images.

    It is calibrated on images that it has not learnt from, as fresh ones will be. Labelled images
    would not do, even if cross-fitted: `points` have been whitened to draw those together.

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
    usual = max(float(np.median(ordinary)), 1e-3)
    return NoveltyDetector(classifier, float(bar), MIDPOINT * usual, STEEPNESS / usual)


def _examples(labels: Labels, clusters: Labels, groups: Groups) -> Labels:
    """The labels, and up to half of the groups of each cluster that has none."""
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    firsts = firsts[~np.isin(clusters[firsts], labels)]
    wanted = np.minimum(-(-np.bincount(clusters[firsts]) // 2), CLUSTER_EXAMPLES)
    chosen = firsts[rank_within(clusters[firsts]) < wanted[clusters[firsts]]]
    stands_for_cluster = np.isin(groups, groups[chosen]) & ~np.isin(clusters, labels)
    return np.where(labels >= 0, labels, np.where(stands_for_cluster, clusters, -1))
