"""How much of the undecided pile is right, from items that were drawn at random."""

import math
from collections.abc import Sequence
from typing import NamedTuple

LATEST = 100  # earlier draws judged a classifier that has since learnt more
_Z = 1.96


class Estimate(NamedTuple):
    right: float
    low: float  # Wilson's 95% interval
    high: float
    images: int


def estimate(sample: Sequence[bool]) -> Estimate | None:
    """`sample` says of each draw whether the prediction made before the person's answer held."""
    latest = sample[-LATEST:]
    if not latest:
        return None
    count = len(latest)
    share = sum(latest) / count
    centre = share + _Z**2 / (2 * count)
    radius = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    low = (centre - radius) / scale
    high = (centre + radius) / scale
    return Estimate(share, max(low, 0.0), min(high, 1.0), count)
