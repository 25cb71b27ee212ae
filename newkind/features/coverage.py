"""Choosing the items whose labels would say most about the rest: greedy facility location."""

import numpy as np

from newkind.features.neighbours import Neighbours
from newkind.features.vectors import Floats, Groups, Mask, Points


def most_covering(
    points: Points,
    regions: Neighbours,
    covered: Floats,
    need: Floats,
    *,
    free: Mask,
    groups: Groups,
    count: int,
) -> list[int]:
    """Up to `count` free points, one of a group, that bring the most need closer to a label.

    Args:
        regions: the points that each point can speak for, itself included.
        covered: [n] each point's similarity to the nearest label.
        need: [n] how much it matters to bring each point closer to one.
    """
    need_around = need[regions.indices]
    chosen: list[int] = []
    while len(chosen) < count and free.any():
        closer_by = np.maximum(regions.similarities - covered[regions.indices], 0)
        gains = (closer_by * need_around).sum(axis=1)
        best = int(np.where(free, gains, -1).argmax())
        chosen.append(best)
        covered = np.maximum(covered, points @ points[best])
        free = free & (groups != groups[best])
    return chosen
