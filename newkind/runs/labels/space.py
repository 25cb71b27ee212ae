"""The space in which review compares items: few dimensions, and no one of them dominant."""

from collections.abc import Iterator

import numpy as np

from newkind.features.neighbours import knn
from newkind.features.vectors import sums, unit
from newkind.features.whitening import principal_axes, whitening_matrix
from newkind.runs.results import Results

COMPONENTS = 256
WHITENING = 0.25  # of the variance. Full whitening, 0.5, drowns rare classes in noise
FITTED_ON = 20_000  # items, for the components
NEIGHBOURS = 5
NEIGHBOURS_SHARE = 0.3
SEARCHED_WHOLE = 6000  # a larger set is cut in halves, and each is searched for its own neighbours


class Space:
    """
    Attributes:
        own: [N, d] each item by itself, `(embedding - mean) @ projection`, of length about 1.
        points: [N, d] unit length; averaged over the item's burst, or else with its neighbours.
    """

    def __init__(self, results: Results, groups: np.ndarray) -> None:
        stride = -(-len(groups) // FITTED_ON)
        sample = np.concatenate(
            [block.embeddings[::stride].copy() for block in results.blocks(earlier=True)]
        )
        self.mean = sample.mean(axis=0)
        sample -= self.mean
        matrix = whitening_matrix(sample.T @ sample, shrinkage=1e-4, power=WHITENING)
        matrix = matrix[:, -COMPONENTS:]
        length = np.sqrt(np.square(sample @ matrix).sum(axis=1).mean())
        self.projection = matrix / max(length, 1e-12)
        self.own = np.concatenate(
            [self.project(block.embeddings) for block in results.blocks(earlier=True)]
        )
        self.points = _averaged(unit(self.own), groups)

    def project(self, embeddings: np.ndarray) -> np.ndarray:
        return (embeddings - self.mean) @ self.projection


def _averaged(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A burst shows one thing for certain. A lone item's neighbours only probably do."""
    sizes = np.bincount(groups)
    means = unit(sums(points, groups, len(sizes)))
    for cell in _cells(means, np.arange(len(means))):
        if len(cell) > NEIGHBOURS:
            inside, lone = means[cell], cell[sizes[cell] == 1]
            with_itself = inside[knn(means[lone], inside, NEIGHBOURS + 1).indices].sum(axis=1)
            others = (with_itself - means[lone]) / NEIGHBOURS
            means[lone] = unit((1 - NEIGHBOURS_SHARE) * means[lone] + NEIGHBOURS_SHARE * others)
    return means[groups]


def _cells(points: np.ndarray, among: np.ndarray) -> Iterator[np.ndarray]:
    if len(among) <= SEARCHED_WHOLE:
        yield among
        return
    order = np.argsort(points[among] @ widest_direction(points[among]))
    for half in np.array_split(among[order], 2):
        yield from _cells(points, half)


def widest_direction(points: np.ndarray) -> np.ndarray:
    """The first principal axis."""
    sample = points[:: -(-len(points) // SEARCHED_WHOLE)]
    return principal_axes(sample - sample.mean(axis=0), 1)[:, 0]
