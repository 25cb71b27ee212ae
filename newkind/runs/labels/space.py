"""The space in which review compares items: centred, and with few dimensions."""

import math
from collections.abc import Iterator

import numpy as np

from newkind.core.answers import assess
from newkind.core.card import ModelCard
from newkind.features.neighbours import knn
from newkind.features.self_training import thinned
from newkind.features.vectors import Affine, Floats, Groups, Indices, Points, sums, unit
from newkind.features.whitening import principal_axes
from newkind.runs.results import Results

COMPONENTS = 256
FITTED_ON = 20_000  # items, for the components
NEIGHBOURS = 5
NEIGHBOURS_SHARE = 0.4
SEARCHED_WHOLE = 6000  # a larger set is cut in halves, and each is searched for its own neighbours


class Space:
    """
    Attributes:
        projection: from the model's embedding to this space.
        own: [N, d] each item by itself, as a service sees it. The mean squared length is 1.
        points: [N, d] unit length; averaged over the item's group, or else with its neighbours.
    """

    def __init__(self, results: Results, groups: Groups) -> None:
        stride = math.ceil(len(groups) / FITTED_ON)
        blocks = results.blocks(earlier=True)
        sample = np.concatenate([block.embeddings[::stride].copy() for block in blocks])
        mean = sample.mean(axis=0)
        axes = principal_axes(sample - mean, COMPONENTS)
        length = np.sqrt(np.square((sample - mean) @ axes).sum(axis=1).mean())
        self.projection = Affine(mean, axes / max(length, 1e-12))

        blocks = results.blocks(earlier=True)
        self.own = np.concatenate([self.projection(block.embeddings) for block in blocks])
        self.points = _averaged(unit(self.own), groups)
        self._results = results
        self._chance_known: Floats | None = None

    def chance_known(self, card: ModelCard) -> Floats:
        """[N] that the item is of a class that the trained model has. No review changes this."""
        if self._chance_known is None:
            parts = [
                assess(card, block.pooled, self._results.scores(block.pooled)).known
                for block in self._results.blocks(earlier=True)
            ]
            self._chance_known = np.concatenate(parts)
        return self._chance_known


def _averaged(points: Points, groups: Groups) -> Points:
    """A burst shows one thing for certain. A lone item's neighbours only probably do."""
    sizes = np.bincount(groups)
    means = unit(sums(points, groups, len(sizes)))
    for cell in _cells(means, np.arange(len(means))):
        if len(cell) <= NEIGHBOURS:
            continue
        lone = cell[sizes[cell] == 1]
        near = knn(means[lone], means[cell], NEIGHBOURS, groups=(lone, cell))
        around = means[cell[near.indices]].mean(axis=1)
        means[lone] = unit((1 - NEIGHBOURS_SHARE) * means[lone] + NEIGHBOURS_SHARE * around)
    return means[groups]


def _cells(points: Points, among: Indices) -> Iterator[Indices]:
    """Halve `among` along its first principal axis, until the parts can be searched whole."""
    if len(among) <= SEARCHED_WHOLE:
        yield among
        return
    sample = points[thinned(among, SEARCHED_WHOLE)]
    axis = principal_axes(sample - sample.mean(axis=0), 1)[:, 0]
    order = np.argsort(points[among] @ axis)
    for half in np.array_split(among[order], 2):
        yield from _cells(points, half)
