"""The classifier that review refits after every step: ridge regression, self-trained once.

People label what they search for, so the number of labels says nothing about a class's size.
The first fit therefore weighs all classes alike. The sizes are then estimated from the pile, and
the second fit also learns from the pile's pseudo-labels. Both fits have a closed form, so they
take milliseconds and depend on nothing but the evidence.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from newkind.features.ridge import fit_ridge, leave_group_out
from newkind.features.temperature import fit_temperature
from newkind.features.vectors import Floats, Groups, Indices, Labels, Mask, Points, one_hot

ALPHA = 0.7  # the ridge penalty, for points of unit length
BIAS = 0.3  # the constant feature; small, so that large classes get little head start
PSEUDO_LABEL_WEIGHT = 0.2
SAMPLE = 4000  # pseudo-labels at most, or a large pile would outweigh the person
EM_STEPS = 30
EXTRA_SHARE = 0.01  # added to each class's share, or one that starts small would stay small
USUAL_TEMPERATURE = 0.1
RANKS = 3

_NO_EXAMPLE = -1e3  # added to the score of a class that has no example: it is the last resort
_SCORES_AT_ONCE = 1 << 22


class TrainingExamples(NamedTuple):
    """What is known about N items and K classes."""

    examples: Indices  # [n] the items that have a class
    labels: Labels  # [n] their classes
    calibrating: Mask  # [n] the examples that confidence is fitted to
    unlabelled: Indices  # the other items that may be learnt from
    rejected: csr_array  # [N, K] booleans: the item is not of the class


class Ranking(NamedTuple):
    """Each item's likeliest classes, best first. With too few classes, the best is repeated."""

    classes: Labels  # [N, RANKS]
    probabilities: Floats  # [N, RANKS]; 0 for a repeat


class Fit(NamedTuple):
    ranking: Ranking
    best_scores: Floats  # [N] near 1 where a class fits well, and near 0 where none does
    margins: Floats  # [N] the best score's lead over the next
    first_fit: Floats  # [D + 1, K] the coefficients before self-training

    def support(self, points: Points) -> Floats:
        """[n, K] scores from the examples and rejections alone: near 1 in a class, 0 outside."""
        return with_bias(points) @ self.first_fit


def fit_classifier(points: Points, evidence: TrainingExamples) -> Fit:
    """Rank the classes for all unit `points`. No item gets a class that was rejected for it."""
    labels, rejected = evidence.labels, evidence.rejected
    count = rejected.shape[1]
    examples = with_bias(points[evidence.examples])
    targets = one_hot(labels, count)
    weights = class_weights(labels)
    offsets = np.where(targets.any(axis=0), 0, _NO_EXAMPLE).astype(np.float32)

    with_rejection = evidence.unlabelled[rejected.sum(axis=1)[evidence.unlabelled] > 0]
    negatives = _Negatives(with_bias(points[with_rejection]), rejected[with_rejection].toarray())
    first = _fit_with_negatives(examples, targets, weights, negatives)
    temperature = _temperature(examples, evidence, offsets)

    second = first
    sample = thinned(evidence.unlabelled, SAMPLE)
    if len(sample):
        pile = with_bias(points[sample])
        scores = np.where(rejected[sample].toarray(), -np.inf, pile @ first + offsets)
        likelihoods = softmax(scores / temperature, axis=1)
        extra = min(EXTRA_SHARE, 1 / (3 * count))  # with many classes, a third of an even share
        shares = class_shares(likelihoods) + extra
        pseudo_labels = (likelihoods * shares).argmax(axis=1)
        # The square roots leave a large class some of its weight, and a small one visible.
        sizes = np.bincount(np.concatenate([labels, pseudo_labels]))
        pseudo_weights = PSEUDO_LABEL_WEIGHT * np.sqrt(
            sizes[sizes > 0].mean() / sizes[pseudo_labels]
        )
        second = _fit_with_negatives(
            np.concatenate([examples, pile]),
            np.concatenate([targets, one_hot(pseudo_labels, count)]),
            np.concatenate([np.sqrt(weights), pseudo_weights.astype(np.float32)]),
            negatives,
        )
        # Learning its own predictions widens its leads, which is no reason to be surer.
        temperature *= _mean_lead(pile @ second) / _mean_lead(pile @ first)

    parts = []
    step = max(1, _SCORES_AT_ONCE // count)
    for start in range(0, len(points), step):
        rows = slice(start, start + step)
        scores = with_bias(points[rows]) @ second + offsets
        scores[rejected[rows].nonzero()] = -np.inf
        parts.append(_rank(scores, temperature))
    classes, probabilities, best = map(np.concatenate, zip(*parts, strict=True))
    margins = np.minimum(best[:, 0] - best[:, 1], 1)
    return Fit(Ranking(classes, probabilities), best[:, 0], margins, first)


def class_shares(likelihoods: Floats) -> Floats:
    """[K] each class's share of the items, by EM (Saerens et al., 2002).

    Args:
        likelihoods: [n, K] the probabilities from a classifier that takes all classes to be
            equally common. Each class is given one more item, so that none has a share of 0.
    """
    items, count = likelihoods.shape
    shares = np.full(count, 1 / count, likelihoods.dtype)
    for _ in range(EM_STEPS):
        sizes = shares * (1 / (likelihoods @ shares) @ likelihoods)
        shares = (sizes + 1) / (items + count)
    return shares


def held_out_scores(
    points: Points, labels: Labels, count: int, groups: Groups | None = None
) -> Floats:
    """[n, count] each example's scores from a first fit without it, or without its group."""
    targets = one_hot(labels, count)
    return leave_group_out(
        with_bias(points), targets, alpha=ALPHA, weights=class_weights(labels), groups=groups
    )


def class_weights(labels: Labels) -> Floats:
    """[n] weights with a mean of 1 that give every class the same total."""
    sizes = np.bincount(labels)
    mean_size = len(labels) / max(1, int(np.count_nonzero(sizes)))
    return (mean_size / sizes[labels]).astype(np.float32)


def with_bias(points: Points) -> Points:
    return np.pad(points, ((0, 0), (0, 1)), constant_values=BIAS)


def thinned(items: Indices, limit: int) -> Indices:
    """At most `limit` of the items, evenly spaced."""
    return items[:: max(1, math.ceil(len(items) / limit))]


class _Negatives(NamedTuple):
    points: Points  # [m, D + 1]
    rejected: Mask  # [m, K]


def _fit_with_negatives(
    points: Points, targets: Floats, weights: Floats, negatives: _Negatives
) -> Floats:
    """A rejection says nothing about the other classes, so their targets are their own scores."""
    coefficients = fit_ridge(points, targets, alpha=ALPHA, weights=weights)
    if not len(negatives.points):
        return coefficients
    scores = negatives.points @ coefficients
    return fit_ridge(
        np.concatenate([points, negatives.points]),
        np.concatenate([targets, np.where(negatives.rejected, np.minimum(scores, 0), scores)]),
        alpha=ALPHA,
        weights=np.pad(weights, (0, len(scores)), constant_values=1),
    )


def _temperature(examples: Points, evidence: TrainingExamples, offsets: Floats) -> float:
    """From leave-one-out scores. The only example of a class cannot be left out."""
    labels = evidence.labels
    is_usable = evidence.calibrating & (np.bincount(labels)[labels] > 1)
    usable = thinned(np.flatnonzero(is_usable), SAMPLE // 2)
    if not len(usable):
        return USUAL_TEMPERATURE
    scores = held_out_scores(examples[:, :-1], labels, len(offsets))[usable] + offsets
    return fit_temperature(scores, labels[usable], prior=USUAL_TEMPERATURE)


def _mean_lead(scores: Floats) -> float:
    """The best score's mean lead over the next. Never zero."""
    leads = np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1)
    return float(leads.sum() + 1) / (len(leads) + 1)


def _rank(scores: Floats, temperature: float) -> tuple[Labels, Floats, Floats]:
    """The best classes, their probabilities and their scores. Minus infinity rules a class out."""
    rows = np.arange(len(scores))
    probabilities = softmax(scores / temperature, axis=1)
    left = scores.copy()
    classes = np.empty((len(scores), RANKS), int)
    best = np.empty((len(scores), RANKS), np.float32)
    for place in range(RANKS):  # a few passes cost less than sorting many classes
        classes[:, place] = left.argmax(axis=1)
        best[:, place] = left[rows, classes[:, place]]
        left[rows, classes[:, place]] = -np.inf
    is_repeat = np.isneginf(best)
    classes = np.where(is_repeat, classes[:, :1], classes)
    probabilities = np.where(is_repeat, 0, probabilities[rows[:, None], classes])
    return classes, probabilities, best
