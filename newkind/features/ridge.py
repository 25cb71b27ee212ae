"""Ridge regression, and its leave-one-out predictions, which have a closed form."""

import numpy as np

from newkind.features.vectors import Floats, Groups, Points

RELATIVE_ALPHA = 0.2  # the usual penalty, in units of a centred point's mean squared length


def fit_ridge(
    points: Points, targets: Floats, *, alpha: float, weights: Floats | None = None
) -> Floats:
    """[D, C] the coefficients for `targets` [n, C]. There is no intercept."""
    weighted = points if weights is None else points * weights[:, None]
    return np.linalg.solve(_penalised(weighted.T @ points, alpha), weighted.T @ targets)


def fit_kernel_ridge(kernel: Floats, targets: Floats, *, alpha: float) -> Floats:
    """[n, C] the dual coefficients, given the points' kernel matrix [n, n]."""
    return np.linalg.solve(_penalised(kernel, alpha), targets)


def leave_group_out(
    points: Points,
    targets: Floats,
    *,
    alpha: float,
    weights: Floats | None = None,
    groups: Groups | None = None,
) -> Floats:
    """[n, C] each point's prediction by a ridge that was fitted without its group.

    With the hat matrix H, a group's residuals without it are (I - H_gg)^-1 times its residuals
    in the whole fit. Without `groups`, each point is left out alone.
    """
    weighted = points if weights is None else points * weights[:, None]
    if len(points) < points.shape[1]:  # the same matrix from the smaller system
        left = np.linalg.solve(_penalised(points @ weighted.T, alpha), points)
    else:
        left = points @ np.linalg.inv(_penalised(weighted.T @ points, alpha))
    # H is left @ weighted.T, which is never built whole.
    residuals = targets - left @ (weighted.T @ targets)
    leverage = (left * weighted).sum(axis=1)
    held_out = residuals / (1 - leverage[:, None])
    if groups is not None:
        order = np.argsort(groups, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if len(members) > 1:
                block = np.eye(len(members)) - left[members] @ weighted[members].T
                held_out[members] = np.linalg.solve(block, residuals[members])
    return targets - held_out


def _penalised(gram: Floats, alpha: float) -> Floats:
    return gram + alpha * np.eye(len(gram), dtype=gram.dtype)
