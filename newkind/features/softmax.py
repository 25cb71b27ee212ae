"""Softmax regression with partial labels: an example may name several classes that it could be."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from newkind.features.vectors import Floats, Mask, Points

MAX_STEPS = 80


def fit_softmax(
    points: Points, allowed: Mask, weights: Floats, *, penalty: float, start: Floats | None = None
) -> Floats:
    """[D, K] the coefficients that put the most probability on each point's allowed classes.

    A label allows one class, and a rejection allows all but one. There is no intercept.

    Args:
        allowed: [n, K], with at least one class in each row.
        weights: [n] of each point's loss.
        penalty: on the squared coefficients, against the summed loss.
    """
    shape = (points.shape[1], allowed.shape[1])
    if start is None:
        start = np.zeros(shape)

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        scores = points @ flat.reshape(shape).astype(points.dtype)
        allowed_scores = np.where(allowed, scores, -np.inf)
        over_all = softmax(scores, axis=1)
        over_allowed = softmax(allowed_scores, axis=1)
        losses = _log_sum(scores, over_all) - _log_sum(allowed_scores, over_allowed)
        gradient = points.T @ (weights[:, None] * (over_all - over_allowed))
        loss = (weights * losses).sum(dtype=float) + penalty * (flat @ flat) / 2
        return float(loss), gradient.ravel() + penalty * flat

    options = {"maxiter": MAX_STEPS}
    best = minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return best.x.reshape(shape).astype(np.float32)


def _log_sum(scores: Floats, probabilities: Floats) -> Floats:
    """[n] log(sum(exp(scores))), read off their softmax, which saves a second exp."""
    return scores.max(axis=1) - np.log(probabilities.max(axis=1))
