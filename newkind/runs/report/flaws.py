"""Pictures that decode but may be of no use: blank, half missing, or near-duplicates."""

from dataclasses import dataclass

import numpy as np

from newkind.datasets.dataset import Dataset
from newkind.datasets.details import read_details
from newkind.runs.results import Results

HASH_BITS = 6  # in which a resized or recompressed copy may differ
ALIKE = 0.95  # cosine. Plain silhouettes share hashes, so the embeddings must agree too
MAX_PAIRS = 5000  # that are confirmed


@dataclass(frozen=True)
class Flaws:
    """Rows of the shards."""

    blank: list[int]
    half_missing: list[int]
    copies: list[tuple[int, int]]


def find_flaws(results: Results, dataset: Dataset) -> Flaws:
    details = read_details(dataset)
    pairs = _similar_hashes(details.hashes)[:MAX_PAIRS]
    known = np.zeros(len(dataset), bool)
    embeddings = {}
    for block in results.blocks():
        rows = block.images["row"]
        if rows.max() >= len(dataset) or (dataset.digests[rows] != block.images["digest"]).any():
            return Flaws([], [], [])  # packed again since, so these rows are other images
        known[rows] = True
        for at in np.flatnonzero(np.isin(rows, pairs)):
            embeddings[int(rows[at])] = block.embeddings[at].copy()
    return Flaws(
        blank=np.flatnonzero(details.blank & known).tolist(),
        half_missing=np.flatnonzero(details.half_missing & known).tolist(),
        copies=[
            (a, b)
            for a, b in pairs.tolist()
            if known[a] and known[b] and embeddings[a] @ embeddings[b] >= ALIKE
        ],
    )


def _similar_hashes(hashes: np.ndarray) -> np.ndarray:
    """[n, 2] neighbours in sorted order, under rotations that each put other bits first."""
    rows = np.flatnonzero(hashes)
    pairs = []
    for shift in range(4, 64, 8):
        rotated = (hashes[rows] << shift) | (hashes[rows] >> (64 - shift))
        order = rows[np.argsort(rotated, kind="stable")]
        close = np.bitwise_count(hashes[order[1:]] ^ hashes[order[:-1]]) <= HASH_BITS
        pairs.append(np.sort(np.stack([order[:-1][close], order[1:][close]], axis=1), axis=1))
    return np.unique(np.concatenate(pairs), axis=0)
