"""Out-of-distribution detection by nearest neighbours (Sun et al., 2022), scaled by local density.

A prototype is fitted to the images around it, so fresh images lie further from it than they did.
An image's neighbours are other images, whether it was trained on or not: a bar on the distance to
them holds for fresh images too.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from newkind.core.arrays import Arrays
from newkind.core.ranking import highest

NEIGHBOURS = 3
DENSITY_NEIGHBOURS = 10
_VALUES_AT_ONCE = 1 << 22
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
        found = _nearest(points, points, DENSITY_NEIGHBOURS, groups)
        rows, distances = map(np.concatenate, zip(*found, strict=True))
        # Unscaled, a loose class takes all the false alarms. Fully scaled, it hides new ones.
        scales = np.sqrt(distances.mean(axis=1).clip(_LEAST_SPREAD))
        scaled = (distances / scales[rows])[:, :NEIGHBOURS].mean(axis=1)
        bar = max(0.0, round(float(np.quantile(scaled[judged], 1 - share)), 5))
        return cls(arrays=Arrays.of(points=points, scales=scales), bar=bar)

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        """[n], to compare with `bar`."""
        scales, found = (
            self.arrays["scales"],
            _nearest(embeddings, self.arrays["points"], NEIGHBOURS),
        )
        return np.concatenate(
            [(distances / scales[rows]).mean(axis=1) for rows, distances in found]
        )


def _nearest(
    queries: np.ndarray, points: np.ndarray, count: int, groups: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """By blocks of queries, the [n, count] nearest rows and their cosine distances, in order."""
    step = max(1, _VALUES_AT_ONCE // len(points))
    for start in range(0, len(queries), step):
        cosines = queries[start : start + step] @ points.T
        if groups is not None:
            cosines[groups[start : start + step, None] == groups] = -np.inf
        rows, best = highest(cosines, count)
        yield rows, 1 - best
