"""Temperature scaling (Guo et al., 2017): one number that turns scores into honest confidence."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from newkind.features.vectors import Floats, Labels

PRIOR_SPREAD = 0.5  # of the temperature's logarithm


def fit_temperature(scores: Floats, labels: Labels, *, prior: float) -> float:
    """The most probable temperature for `scores` [n, K] of images that were not trained on.

    The prior is log-normal around `prior`, and decides while the images are few.
    """
    own_class = (np.arange(len(labels)), labels)

    def cost(log_ratio: float) -> float:
        log_probabilities = log_softmax(scores / (prior * np.exp(log_ratio)), axis=1)
        return float(-log_probabilities[own_class].sum() + (log_ratio / PRIOR_SPREAD) ** 2 / 2)

    best = minimize_scalar(cost, bounds=(-2, 2), method="bounded", options={"xatol": 0.005})
    return prior * float(np.exp(best.x))
