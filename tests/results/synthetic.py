"""Features with known classes, and finished runs made of them, with no training."""

from collections.abc import Sequence

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def blobs(
    sizes: Sequence[int], *, old: int, width: int = 48, noise: float = 0.5, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, labels and truth, shuffled. Half of each of the first `old` classes is labelled."""
    random = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    centres = random.normal(size=(len(sizes), width))
    features = unit(centres[truth] + noise * random.normal(size=(len(truth), width)))
    first_half = np.concatenate([np.arange(size) < size / 2 for size in sizes])
    labels = np.where(first_half & (truth < old), truth, -1)
    order = random.permutation(len(truth))
    return features[order], labels[order], truth[order]
