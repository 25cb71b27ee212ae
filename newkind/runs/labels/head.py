"""The linear head that lets the served model answer as the reviewed pile does.

Review's own classifier looks at an item's burst and neighbours, which a service does not have.
So a softmax regression on single embeddings is fitted to the labels and the pile's predictions,
of all rounds. Held-out labels are left out, so that they can judge the head.
"""

from typing import NamedTuple

import numpy as np

from newkind.features.self_training import class_weights
from newkind.features.softmax import fit_softmax
from newkind.features.temperature import fit_temperature
from newkind.features.vectors import Floats, Indices, Labels, Mask, Points, rank_within
from newkind.runs.labels.state import State
from newkind.runs.names import is_unnamed

PERSON_WEIGHT = 3  # of a label or a rejection, against 1 for a pseudo-label
BALANCE = 0.75  # 1 would give every class the same total weight, and 0 every item
PENALTY = 0.3
MAX_EXAMPLES = 20_000  # of labels, and of pseudo-labels
INSISTING = 5  # times that a rejection which the head ignores has its weight multiplied by 8


class Examples(NamedTuple):
    points: Points  # [n, d]
    allowed: Mask  # [n, K] a label allows one class, and a rejection all the others
    weights: Floats  # [n]


def fit_head(state: State) -> tuple[list[int], Floats]:
    """The classes that the model will have, and [K, D + 1] their weights, with the bias last."""
    absent = _absent_prototypes(state)
    classes = np.union1d(state.labels, state.of_prototype[absent])
    items = _learnt_from(state)
    points = np.concatenate(
        [state.space.own[items], state.space.projection(state.results.prototypes[absent])]
    )
    labels = np.concatenate([state.labels[items], state.of_prototype[absent]])
    by_person = np.pad(state.known[items] >= 0, (0, len(absent)), constant_values=True)
    weights = np.where(by_person, PERSON_WEIGHT, 1) * class_weights(labels) ** BALANCE
    labelled = Examples(points, labels[:, None] == classes, weights)

    coefficients = _fit(labelled, _rejections(state, classes))
    coefficients /= _temperature(state, classes, coefficients)
    mean, matrix = state.space.projection
    on_embedding = (matrix @ coefficients[:-1]).T
    return classes.tolist(), np.column_stack([on_embedding, coefficients[-1] - on_embedding @ mean])


def _fit(labelled: Examples, rejections: Examples) -> Floats:
    """[d + 1, K]. Rejections weigh more and more, until none of their items gets its class."""
    points = _with_intercept(np.concatenate([labelled.points, rejections.points]))
    allowed = np.concatenate([labelled.allowed, rejections.allowed])
    weights = np.concatenate([labelled.weights, rejections.weights]).astype(np.float32)
    rejecting = np.arange(len(labelled.points), len(points))
    coefficients = fit_softmax(points, allowed, weights, penalty=PENALTY)
    for _ in range(INSISTING):
        predictions = (points[rejecting] @ coefficients).argmax(axis=1)
        ignored = rejecting[~allowed[rejecting, predictions]]
        if not len(ignored):
            break
        weights[ignored] *= 8
        coefficients = fit_softmax(points, allowed, weights, penalty=PENALTY, start=coefficients)
    return coefficients


def _learnt_from(state: State) -> Indices:
    """A class whose only items are held out learns from those."""
    usable = ~state.set_aside
    held_out = state.items.held_out & ~state.decided
    usable &= ~(held_out & np.isin(state.labels, state.labels[usable & ~held_out]))
    kinds = (usable & (state.known >= 0), usable & (state.known < 0))
    return np.concatenate([_from_each_class(state, np.flatnonzero(kind)) for kind in kinds])


def _from_each_class(state: State, items: Indices) -> Indices:
    """At most MAX_EXAMPLES, taken from the classes in turn, so that small ones stay whole."""
    items = items[np.lexsort((state.items.digests[items], state.labels[items]))]
    labels = state.labels[items]
    place_in_class = rank_within(labels)
    return items[np.argsort(place_in_class, kind="stable")[:MAX_EXAMPLES]]


def _rejections(state: State, classes: Labels) -> Examples:
    items = np.flatnonzero((state.rejected.sum(axis=1) > 0) & ~state.set_aside)
    allowed = ~state.rejected[items].toarray()[:, classes]
    return Examples(state.space.own[items], allowed, np.full(len(items), float(PERSON_WEIGHT)))


def _absent_prototypes(state: State) -> list[int]:
    """A class of an earlier round may have no item here. Its prototype keeps it in the model."""
    sizes = np.bincount(state.labels[~state.set_aside], minlength=len(state.classes))
    attracting = set(np.unique(state.items.nearest).tolist())
    absent = []
    for prototype, label in enumerate(state.of_prototype.tolist()):
        if label < 0 or sizes[label] or is_unnamed(state.classes[label]):
            continue
        is_placed = state.results.prototypes[prototype].any()  # all zeros if it never had an item
        if is_placed and (state.classes[label].status == "old" or prototype not in attracting):
            absent.append(prototype)
    return absent


def _temperature(state: State, classes: Labels, coefficients: Floats) -> float:
    held_out = state.items.held_out & (state.known >= 0) & ~state.decided & ~state.set_aside
    items = state.answers.one_each(np.flatnonzero(held_out))
    scores = _with_intercept(state.space.own[items]) @ coefficients
    return fit_temperature(scores, np.searchsorted(classes, state.known[items]), prior=1)


def _with_intercept(points: Points) -> Points:
    return np.pad(points, ((0, 0), (0, 1)), constant_values=1).astype(np.float32)
