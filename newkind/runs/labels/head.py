"""The linear head that lets the served model answer as the reviewed pile does.

Review's own classifier looks at an item's burst and neighbours, which a service does not have.
So a softmax regression on single embeddings is fitted to its answers and to the person's.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from newkind.runs.labels.state import State

PERSON_WEIGHT = 10  # against 1 for a guess
PENALTY = 0.03  # on the squared weights, against the summed loss
MAX_EXAMPLES = 20_000  # of either kind
MAX_STEPS = 150


def fit_head(state: State) -> tuple[list[int], np.ndarray]:
    """The classes that the model will have, and [K, D + 1] their weights, with the bias last."""
    chosen = np.concatenate(
        [_spread(state, np.flatnonzero(kind)) for kind in (state.said >= 0, state.said < 0)]
    )
    said = state.said[chosen] >= 0
    targets = np.zeros((len(chosen), len(state.classes)), np.float32)
    ranking, every = state.ranking, np.arange(len(chosen))
    np.add.at(targets, (every[:, None], ranking.classes[chosen]), ranking.probabilities[chosen])
    targets[said] = 0
    targets[said, state.said[chosen[said]]] = PERSON_WEIGHT
    points = state.space.own[chosen]

    # A class of an earlier round may have no image in this one. Its prototype keeps it known.
    sizes = np.bincount(state.labels, minlength=len(state.classes))
    absent = [
        prototype
        for prototype, at in enumerate(state.of_prototype.tolist())
        if at >= 0 and not sizes[at] and state.classes[at].status == "old"
    ]
    points = np.concatenate([points, state.space.project(state.results.prototypes[absent])])
    targets = np.pad(targets, ((0, len(absent)), (0, 0)))
    targets[len(chosen) + np.arange(len(absent)), state.of_prototype[absent]] = PERSON_WEIGHT

    classes = np.union1d(np.flatnonzero(sizes), state.of_prototype[absent])
    solution = _softmax_regression(
        np.pad(points, ((0, 0), (0, 1)), constant_values=1), targets[:, classes]
    )
    weights = (state.space.projection @ solution[:-1]).T
    return classes.tolist(), np.column_stack([weights, solution[-1] - weights @ state.space.mean])


def _spread(state: State, items: np.ndarray) -> np.ndarray:
    """At most MAX_EXAMPLES, taken from the classes in turn, so that small ones stay whole."""
    items = items[np.lexsort((state.items.digests[items], state.labels[items]))]
    place = np.arange(len(items)) - np.searchsorted(state.labels[items], state.labels[items])
    return items[np.argsort(place, kind="stable")[:MAX_EXAMPLES]]


def _softmax_regression(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[d, K]. A row of `targets` is a distribution times the example's weight."""
    shape, weights = (points.shape[1], targets.shape[1]), targets.sum(axis=1, keepdims=True)

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = log_softmax(points @ flat.reshape(shape).astype(np.float32), axis=1)
        loss = -(targets * log_probs).sum(dtype=np.float64) + PENALTY * (flat @ flat) / 2
        gradient = points.T @ (weights * np.exp(log_probs) - targets)
        return loss, gradient.ravel() + PENALTY * flat

    options = {"maxiter": MAX_STEPS}
    best = minimize(cost, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options)
    return best.x.reshape(shape).astype(np.float32)
