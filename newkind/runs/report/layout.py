"""A 2-D map in which neighbours stay together.

It has UMAP's forces (McInnes et al., 2018) in a few lines of NumPy, because naming rewrites the
report, and must be quick.
"""

import numpy as np
from numpy.typing import NDArray

from newkind.features.neighbours import knn_within
from newkind.features.vectors import Floats, Indices, Points
from newkind.features.whitening import principal_axes

Places = NDArray[np.complex128]  # [n] x + iy

NEIGHBOURS = 12
STEPS = 500
PULLS = 2  # neighbours drawn for each point at each step
PUSHES = 8  # other points, likewise
START_RADIUS = 10
BLUR = 0.004  # of the map's side, or a tight class of any size would look like one dot


def lay_out(embeddings: Points) -> Points:
    """Place [n, D] unit vectors in the unit square: [n, 2], the same every time."""
    count = len(embeddings)
    if count < 3:
        return np.full((count, 2), 0.5)
    neighbours = _neighbours(embeddings)
    random = np.random.default_rng(0)
    places = _start(embeddings, neighbours) + random.normal(0, 0.01, (count, 2)) @ [1, 1j]
    every = np.arange(count)
    for rate in np.linspace(0.5, 0, STEPS, endpoint=False):
        near = neighbours[every, random.integers(neighbours.shape[1], size=(PULLS, count))]
        gaps = places[near] - places
        pulls = rate * gaps / (1 + _squared(gaps))
        gaps = places - places[random.integers(count, size=(PUSHES, count))]
        pushes = rate * gaps / ((0.1 + _squared(gaps)) * (1 + _squared(gaps)))
        places = places + pulls.sum(axis=0) + pushes.sum(axis=0)
        np.subtract.at(places, near.ravel(), pulls.ravel())
    points = np.stack([places.real, places.imag], axis=1)
    points += random.normal(0, BLUR * np.ptp(points, axis=0), points.shape)
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)


def _neighbours(embeddings: Points) -> Indices:
    count = max(1, min(NEIGHBOURS, len(embeddings) // 8))
    return np.sort(knn_within(embeddings, count).indices, axis=1)


def _start(embeddings: Points, neighbours: Indices) -> Places:
    """Two principal components, as complex numbers, smoothed so that no class starts in pieces."""
    centred = embeddings - embeddings.mean(axis=0)
    axes = principal_axes(centred, 2)
    places = centred @ axes @ [1j, 1]
    for _ in range(10):
        places = places[neighbours].mean(axis=1)
    return places * (START_RADIUS / max(float(np.abs(places).max()), 1e-9))


def _squared(gaps: Places) -> Floats:
    return gaps.real**2 + gaps.imag**2
