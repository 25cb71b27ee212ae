"""The evidence that a set of points is a new class, measured against the pile's own labels.

With few labels, an unseen side of an old class looks like a new one, and how much so differs from
pile to pile. So each measure compares the set with labelled images that the classifier never saw.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from newkind.features.neighbours import knn_within
from newkind.features.vectors import Floats, Indices, Labels, Mask, Points

NEIGHBOURS = 10
PRIOR_LABELS = 3  # a class's usual familiarity leans on that of all classes, by this many labels
MOST_SURPLUS = 5.0  # standard errors; more says no more
CLEARLY_OLD = 0.75  # a point that is more familiar than this share of the labelled ones


class EvidenceWeights(NamedTuple):
    """A logistic regression, fitted by `benchmarks.redrawn --tables weights`."""

    rarity: float = 1.0
    shortfall: float = 2.1
    missing_labels: float = 1.15
    surplus: float = 0.55
    intercept: float = -5.4


class Evidence(NamedTuple):
    # [n, 4] each point's familiarity, and what is usual in its old class; then the labelled share
    # of its neighbours, and what is usual in its old class.
    of_points: Floats
    reference: Floats  # the familiarity of labelled points, ascending
    surplus: float  # by how many standard errors the pile is less familiar than they are
    neighbours: Indices  # [n, NEIGHBOURS]
    unfamiliar: Indices  # the points of the pile that are not clearly old, least familiar first

    def measures(self, totals: Floats, sizes: Indices) -> Floats:
        """[m, 4] for m sets of points, in the order of `EvidenceWeights`.

        Args:
            totals: [m, 4] the sum of `of_points` over each set.
            sizes: [m]
        """
        familiarity, usual_familiarity, labels_nearby, usual_labels_nearby = totals.T
        # How seldom a labelled image is as unfamiliar as the set's mean.
        as_low = np.searchsorted(self.reference, familiarity / sizes, "right")
        rarity = np.log((len(self.reference) + 1) / (as_low + 1))
        # How much less familiar the set is than the old classes that it would join.
        shortfall = (usual_familiarity - familiarity) / sizes / max(self.reference.mean(), 1e-3)
        # How many fewer labels lie around it than around the rest of those classes.
        missing_labels = np.log((usual_labels_nearby + 1) / (labels_nearby + 1))
        surplus = np.full(len(sizes), self.surplus)
        return np.column_stack([rarity, shortfall, missing_labels, surplus])

    def chance_new(self, totals: Floats, sizes: Indices, weights: EvidenceWeights) -> Floats:
        """[m] that each set is of a new class."""
        *slopes, intercept = weights
        return expit(self.measures(totals, sizes) @ slopes + intercept)

    def promised(self) -> "Evidence":
        """A person has said that there are new classes, which counts as half of a full surplus."""
        return self._replace(surplus=(self.surplus + MOST_SURPLUS) / 2)


def gather_evidence(
    points: Points, scores: Floats, classes: Labels, labelled: Mask, reference: Mask
) -> Evidence:
    """
    Args:
        points: [n, D] unit length.
        scores: [n, C] from `cross_fitted_scores`.
        classes: [n] each point's label, or else its likeliest old class.
        reference: [n] the labelled points that are a fair sample of their class.
    """
    count = scores.shape[1]
    familiarity = scores.max(axis=1)
    totals = np.bincount(classes[reference], familiarity[reference], count)
    counts = np.bincount(classes[reference], minlength=count)
    usual = (totals + PRIOR_LABELS * familiarity[reference].mean()) / (counts + PRIOR_LABELS)
    residuals = familiarity - usual[classes]

    neighbours = knn_within(points, NEIGHBOURS).indices
    labels_nearby = labelled[neighbours].mean(axis=1)
    usual_nearby = np.bincount(classes, labels_nearby) / np.bincount(classes).clip(1)

    bar = np.quantile(familiarity[reference], CLEARLY_OLD)
    unfamiliar = np.flatnonzero(~labelled & (familiarity < bar))
    return Evidence(
        np.column_stack([familiarity, usual[classes], labels_nearby, usual_nearby[classes]]),
        np.sort(familiarity[reference]),
        min(_surplus(residuals[reference], residuals[~labelled]), MOST_SURPLUS),
        neighbours,
        unfamiliar[np.argsort(familiarity[unfamiliar], kind="stable")],
    )


def _surplus(labelled: Floats, pile: Floats) -> float:
    """The one-sided Kolmogorov-Smirnov statistic, in standard errors. Chance gives about 1."""
    bars = np.sort(labelled)
    pile_share = np.searchsorted(np.sort(pile), bars) / len(pile)
    labelled_share = np.arange(len(bars)) / len(bars)
    error = 0.5 * np.sqrt(1 / len(labelled) + 1 / len(pile))
    return float((pile_share - labelled_share).max() / error)
