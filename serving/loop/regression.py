"""Whether a new model is less accurate than an old one on the same images, beyond chance.

Only the images that just one of the two gets right carry evidence. If the models are equally good,
each of those images is as likely to be gained as to be lost (McNemar's test).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, pdtrc

from newkind.features.vectors import Mask

Z_95 = 1.96
SUSPECT_P = 0.06  # a class with a higher p-value of its own is never called worse
CHANCE = 0.03  # of so many suspect classes, below which we do not put them down to chance
MIN_LOSS = 0.05  # of a class's accuracy. With many images, any retraining shows smaller ones
MIN_IMAGES = 6  # that a class must lose to be called worse by itself


class PairedScore(NamedTuple):
    """Both models on the images of one class, or of all classes."""

    images: int
    right_before: int
    lost: int  # right with the old model, and wrong with the new one
    gained: int

    @classmethod
    def of(cls, before: Mask, after: Mask) -> "PairedScore":
        """From whether each model is right on each image."""
        lost = int((before & ~after).sum())
        gained = int((after & ~before).sum())
        return cls(len(before), int(before.sum()), lost, gained)

    @property
    def right_after(self) -> int:
        return self.right_before - self.lost + self.gained

    @property
    def change(self) -> float:
        """In accuracy."""
        return (self.gained - self.lost) / self.images

    def interval(self) -> tuple[float, float]:
        """The 95% interval of `change`: Wald's, with one more gain and loss (Bonett and Price)."""
        images = self.images + 2
        centre = (self.gained - self.lost) / images
        changed = (self.gained + self.lost + 2) / images
        margin = Z_95 * math.sqrt((changed - centre**2) / images)
        return max(-1.0, centre - margin), min(1.0, centre + margin)

    def is_worse(self) -> bool:
        _, high = self.interval()
        return high < 0

    def is_better(self) -> bool:
        low, _ = self.interval()
        return low > 0


def total(scores: Sequence[PairedScore]) -> PairedScore:
    return PairedScore(*map(sum, zip(*scores, strict=True)))


def worse_classes(scores: Sequence[PairedScore]) -> list[int]:
    """The positions of the classes that are clearly worse, the clearest first.

    Among many classes, some look worse by chance. Dividing the level by their number (Bonferroni)
    would miss all but a collapse. So for the k classes with the lowest p-values, we ask how likely
    chance is to give k classes that are at least as bad, and take the largest k for which it is
    unlikely. A class in which few answers changed can give no low p-value, and so costs nothing.
    """
    # For each class, the p-value of 0, 1, 2... gains among its changed answers.
    possible = [bdtr(np.arange(s.lost + s.gained + 1), s.lost + s.gained, 0.5) for s in scores]
    p_values = [its[score.gained] for its, score in zip(possible, scores, strict=True)]
    suspects = [
        position
        for position, score in enumerate(scores)
        if p_values[position] <= SUSPECT_P and score.change <= -MIN_LOSS
    ]
    suspects.sort(key=p_values.__getitem__)
    for k in range(len(suspects), 0, -1):
        bar = p_values[suspects[k - 1]]
        expected_by_chance = sum(its[its <= bar].max(initial=0) for its in possible)
        chance_of_k_or_more = pdtrc(k - 1, expected_by_chance)  # Poisson's upper tail
        if chance_of_k_or_more <= CHANCE:
            return suspects[:k]
    return []
