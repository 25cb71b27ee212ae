"""How large the classes are and how uneven, from frozen features and the labelled images alone."""

import math
from typing import NamedTuple

import numpy as np

from newkind.features.kmeans import kmeans

SPARE = 2  # centres for each new class; with only one, old classes take in those that got none


class Sizes(NamedTuple):
    images: np.ndarray  # [K] in each class. The new ones share their total evenly.
    known: int  # the first classes; the rest are new
    unevenness: float  # about 0.1 for equal classes, and 0.5 for a tail of 10 to 1


def estimate_sizes(
    features: np.ndarray,
    labels: np.ndarray,
    counted: np.ndarray,
    *,
    known: int,
    classes: int,
    seed: int,
) -> Sizes:
    """Measure the two things that labels pin down: each known class's size, and the new ones' sum.

    k-means makes clusters of like size out of anything, so the new ones' own sizes say little.

    Args:
        features: [n, D], unit length.
        labels: [n], below `known`; -1 for an unlabelled image.
        counted: [n] booleans; false for an image that is there only to place its class.
        classes: known and new together.
    """
    new = classes - known
    clusters = kmeans(features, known + SPARE * new, labels=labels, seed=seed, starts=1).clusters
    old = np.bincount(clusters[counted], minlength=known)[:known].astype(np.float32)
    mean_old = max(float(old.mean()), 1.0)
    mean_new = float(counted.sum() - old.sum()) / new if new else mean_old

    # Counts of equally common classes still vary, by as much as their mean.
    spread = math.sqrt(max(float(old.var()) - mean_old, 0)) / mean_old
    gap = abs(math.log((mean_new + 1) / (mean_old + 1)))
    return Sizes(np.append(old, np.full(new, mean_new, np.float32)), known, math.hypot(spread, gap))
