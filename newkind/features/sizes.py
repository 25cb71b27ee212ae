"""Whether all classes are about equally large, as in the papers' benchmarks.

Equal sizes are strong knowledge: they give the number of classes, and keep like classes apart.
"""

import math
from typing import NamedTuple

import numpy as np

from newkind.features.kmeans import kmeans
from newkind.features.vectors import Floats, Labels, Mask, Points

CENTRES_A_CLASS = 2  # for each new class; with only one, old classes take in those that got none


class Sizes(NamedTuple):
    """What labels pin down. k-means makes clusters of like size out of anything, so the new
    clusters' own sizes would say little."""

    old: Floats  # [C] the images in each old class
    new: float  # the images in all new classes together

    def unevenness(self, new_classes: int) -> float:
        """About 0.1 for equal classes, and 0.5 for a tail of 10 to 1."""
        mean_old = max(float(self.old.mean()), 1.0)
        mean_new = self.new / new_classes if new_classes else mean_old
        # Counts of equally common classes still vary, by as much as their mean.
        spread = math.sqrt(max(float(self.old.var()) - mean_old, 0)) / mean_old
        gap = math.log((mean_new + 1) / (mean_old + 1))
        return math.hypot(spread, gap)

    @property
    def even_count(self) -> int:
        """The number of classes, if the new ones are as large as the old."""
        usual_size = max(float(np.median(self.old)), 1.0)  # some have swallowed a new class
        return round((float(self.old.sum()) + self.new) / usual_size)


def estimate_sizes(
    points: Points, labels: Labels, counted: Mask, *, old: int, new: int, seed: int
) -> tuple[Sizes, Sizes]:
    """The sizes with the labelled images, and in the pile alone.

    Args:
        points: [n, D] unit length.
        counted: [n] false for an image that is there only to place its class.
        old, new: the numbers of classes.
    """
    count = old + CENTRES_A_CLASS * new
    clusters = kmeans(points, count, labels=labels, seed=seed, starts=1).clusters

    def among(chosen: Mask) -> Sizes:
        sizes = np.bincount(clusters[chosen], minlength=count).astype(np.float32)
        return Sizes(sizes[:old], float(sizes[old:].sum()))

    return among(counted), among(counted & (labels < 0))
