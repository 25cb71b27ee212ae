"""Whether a few points could have been drawn from a larger set."""

import numpy as np

from newkind.features.vectors import Points

LEAST_VARIANCE = 0.2  # of unit points. In a tighter set, the differences are only noise


def discrepancy(few: Points, many: Points) -> float:
    """The squared distance between the two sets' means, in units of the variance of `many`.

    This is the unbiased estimate (the maximum mean discrepancy of Gretton et al., 2012, with a
    linear kernel). It is about 0 for a fair sample of any size. It is large for another class,
    and for a tight corner of the same one. Each set needs two points or more.
    """
    centre = many.mean(axis=0)
    variance = float(np.square(many - centre).sum()) / (len(many) - 1)
    offsets = few - centre
    pairs = len(few) * (len(few) - 1)
    mean_product = float(np.square(offsets.sum(axis=0)).sum() - np.square(offsets).sum()) / pairs
    return (mean_product - variance / len(many)) / max(variance, LEAST_VARIANCE)
