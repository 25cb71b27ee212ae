"""Out-of-distribution detection by nearest neighbours (Sun et al., 2022), scaled by local density.

A prototype is fitted to the images around it, so fresh images lie further from it than they did.
An image's neighbours are other images, whether it was trained on or not: a bar on the distance to
them holds for fresh images too.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from newkind.core.arrays import Arrays
from newkind.features.neighbours import knn, knn_within

NEIGHBOURS = 3
DENSITY_NEIGHBOURS = 10
_LEAST_SPREAD = 1e-4


class Familiarity(BaseModel, frozen=True, allow_inf_nan=False):
    """An image is unfamiliar if it lies further than `bar` from the nearest of training's."""

    arrays: Arrays  # `points` [M, D], and the `scales` [M] of distances to each
    bar: float = Field(ge=0)

    @classmethod
    def fit(cls, points: np.ndarray, groups: np.ndarray, judged: np.ndarray, share: float) -> Self:
        """Put `share` of the `judged` points beyond the bar. No burst vouches for its own frames.

        Args:
            points: [M, D] unit length, with over DENSITY_NEIGHBOURS outside each one's group.
        """
        rows, similarities = knn_within(points, DENSITY_NEIGHBOURS, groups)
        distances = 1 - similarities
        # Unscaled, a loose class takes all the false alarms. Fully scaled, it hides new ones.
        scales = np.sqrt(distances.mean(axis=1).clip(_LEAST_SPREAD))
        scaled = (distances / scales[rows])[:, :NEIGHBOURS].mean(axis=1)
        bar = max(0.0, round(float(np.quantile(scaled[judged], 1 - share)), 5))
        return cls(arrays=Arrays.of(points=points, scales=scales), bar=bar)

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        """[n], to compare with `bar`."""
        rows, similarities = knn(embeddings, self.arrays["points"], NEIGHBOURS)
        return ((1 - similarities) / self.arrays["scales"][rows]).mean(axis=1)
