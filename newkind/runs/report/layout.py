"""A 2-D map in which neighbours stay together.

It has UMAP's forces (McInnes et al., 2018) in a few lines of NumPy, because naming rewrites the
report, and must be quick and work without scikit-learn.
"""

import numpy as np

from newkind.features.neighbours import knn_within
from newkind.features.whitening import principal_axes

NEIGHBOURS = 12
STEPS = 500
PULLS, PUSHES = 2, 8  # sampled for each point at each step
START_RADIUS = 10
BLUR = 0.004  # of the map's side, or a tight class of any size would look like one dot


def lay_out(embeddings: np.ndarray) -> np.ndarray:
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
    scaled: np.ndarray = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    return scaled


def _neighbours(embeddings: np.ndarray) -> np.ndarray:
    count = max(1, min(NEIGHBOURS, len(embeddings) // 8))
    return np.sort(knn_within(embeddings, count).indices, axis=1)


def _start(embeddings: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Two principal components, as complex numbers, smoothed so that no class starts in pieces."""
    centred = embeddings - embeddings.mean(axis=0)
    axes = principal_axes(centred, 2)
    places: np.ndarray = centred @ axes @ [1j, 1]
    for _ in range(10):
        places = places[neighbours].mean(axis=1)
    return places * (START_RADIUS / max(float(np.abs(places).max()), 1e-9))


def _squared(gaps: np.ndarray) -> np.ndarray:
    squared: np.ndarray = gaps.real**2 + gaps.imag**2
    return squared
