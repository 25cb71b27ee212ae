"""The classifier that is refitted after every step: ridge regression, self-trained once.

It has a closed form, so it takes milliseconds, depends on nothing but the decisions, and gives
every label's leave-one-out prediction for the price of one fit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from newkind.features.ridge import fit_ridge, leave_group_out
from newkind.features.temperature import fit_temperature
from newkind.features.vectors import one_hot

RIDGE = 0.7
BIAS = 0.3  # the constant feature; small, so that large classes get little head start
BALANCE = 0.7  # an example weighs its class's size to the minus this
GUESS_WEIGHT = 0.05
MAX_GUESSES = 4000  # or in a large pile they would outweigh the person
MAX_CALIBRATING = 2000
USUAL_TEMPERATURE = 0.1
RANKS = 3
_SCORES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Ranking:
    """Each item's likeliest classes, best first. With too few classes, the last is repeated."""

    classes: np.ndarray  # [N, RANKS]
    probabilities: np.ndarray  # [N, RANKS]; 0 for a repeat


@dataclass(frozen=True)
class Fit(Ranking):
    margins: np.ndarray  # [N] the best score's lead
    held_out: np.ndarray  # [examples] the class that each example gets from all the others
    doubt: np.ndarray  # [examples] by how much that class leads the example's own


def fit(
    points: np.ndarray, examples: np.ndarray, labels: np.ndarray, calibrating: np.ndarray
) -> Fit:
    """Rank the classes for all [N, d] `points`, given the `labels` of those at `examples`.

    Confidence is fitted to the examples at the places `calibrating`.
    """
    classes, labels = np.unique(labels, return_inverse=True)
    taught, sizes = _with_bias(points[examples]), np.bincount(labels)
    weights = _balanced(sizes)[labels]
    targets = one_hot(labels, len(classes))
    first = fit_ridge(taught, targets, alpha=RIDGE, weights=weights)
    held_out = leave_group_out(taught, targets, alpha=RIDGE, weights=weights)
    own = (np.arange(len(labels)), labels)
    temperature = _temperature(held_out, labels, calibrating[sizes[labels[calibrating]] > 1])

    others = np.delete(np.arange(len(points)), examples)
    guessed = _with_bias(points[others[:: max(1, -(-len(others) // MAX_GUESSES))]])
    guesses = (guessed @ first).argmax(axis=1)
    sizes_with_guesses = sizes + np.bincount(guesses, minlength=len(sizes))
    second = fit_ridge(
        np.concatenate([taught, guessed]),
        np.concatenate([targets, one_hot(guesses, len(classes))]),
        alpha=RIDGE,
        weights=np.concatenate([weights, GUESS_WEIGHT * _balanced(sizes_with_guesses)[guesses]]),
    )
    # Learning its own guesses widens its leads, which is no reason to be surer.
    temperature *= _lead(guessed @ second) / _lead(guessed @ first)

    step = max(1, _SCORES_AT_ONCE // len(classes))
    parts = (
        _rank(points[start : start + step] @ second[:-1] + BIAS * second[-1], temperature)
        for start in range(0, len(points), step)
    )
    ranked, probabilities, margins = map(np.concatenate, zip(*parts, strict=True))
    doubt = held_out.max(axis=1) - held_out[own]
    return Fit(classes[ranked], probabilities, margins, classes[held_out.argmax(axis=1)], doubt)


def _lead(scores: np.ndarray) -> float:
    """The best score's mean lead over the next. Never zero."""
    return float(np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1).sum() + 1) / (len(scores) + 1)


def _with_bias(points: np.ndarray) -> np.ndarray:
    return np.pad(points, ((0, 0), (0, 1)), constant_values=BIAS)


def _balanced(sizes: np.ndarray) -> np.ndarray:
    return ((sizes / sizes.mean()) ** -BALANCE).astype(np.float32)


def _temperature(held_out: np.ndarray, labels: np.ndarray, usable: np.ndarray) -> float:
    usable = usable[:: max(1, -(-len(usable) // MAX_CALIBRATING))]
    return fit_temperature(held_out[usable], labels[usable], prior=USUAL_TEMPERATURE)


def _rank(scores: np.ndarray, temperature: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    every, count = np.arange(len(scores))[:, None], min(RANKS, scores.shape[1])
    left, columns = scores.copy(), []
    for _ in range(count):
        columns.append(left.argmax(axis=1))
        left[every[:, 0], columns[-1]] = -np.inf
    ranked = np.stack(columns + columns[-1:] * (RANKS - count), axis=1)
    probabilities = softmax(scores / temperature, axis=1)[every, ranked]
    probabilities[:, count:] = 0
    best = scores[every, ranked]
    return ranked, probabilities, best[:, 0] - best[:, 1]
