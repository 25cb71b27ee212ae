"""`candidates.csv`: small, tight sets of images that may be classes too rare to earn a cluster.

Showing a rare class is far easier than sorting it: a person needs only a handful of its images.
"""

from collections.abc import Iterator

import numpy as np

from newkind.core.tables import read_table, write_table
from newkind.runs.geometry import group_means, nearest, ridge_scores, unit, whitening
from newkind.runs.results import Results

FILE = "candidates.csv"
CANDIDATES = 50
IMAGES = 6  # in a candidate. One burst may fill it, since a rare class may have no other
NEAREST_LABELS = 3
CLASSIFIER = 0.3  # the weight of a linear classifier's best score, against the labels' nearness
REACH = 1.5  # times a labelled image's, so that a chosen candidate stands for its whole class
SAMPLE_IMAGES = 20_000  # of the pile, and of the labelled images


def rank_candidates(
    points: np.ndarray, labels: np.ndarray, groups: np.ndarray, count: int = CANDIDATES
) -> list[np.ndarray]:
    """Indices of unlabelled points, likeliest candidate first. No point is in two.

    Each image proposes its neighbourhood. That scores by how much closer its members are to each
    other than to labelled images, and by how little a classifier claims them. A chosen one then
    counts as labelled, so that the next comes from another class. A group counts as one image.
    """
    pile, known = np.flatnonzero(labels < 0), labels >= 0
    _, first, members = np.unique(groups[pile], return_index=True, return_inverse=True)
    size = max(1, round(IMAGES * len(first) / max(1, len(pile))))
    if len(first) < max(2, size):
        return []
    white = unit(whitening(points, groups, labels)(points))
    units = unit(group_means(white, groups))[pile[first]]
    balls = np.column_stack([np.arange(len(units)), nearest(units, size - 1, first)])
    centres = units[balls].mean(axis=1)
    merit = (size * np.square(centres).sum(axis=1) - 1) / max(1, size - 1)  # a pair's mean cosine
    explained = np.zeros(len(units))
    if known.any():
        explained = _nearness(centres, white[known])
        claims = group_means(ridge_scores(points, labels), groups)[pile[first]]
        merit -= CLASSIFIER * np.mean([claims[column] for column in balls.T], axis=0).max(axis=1)

    chosen: list[np.ndarray] = []
    taken = np.zeros(len(units), bool)
    while len(chosen) < count and (free := ~taken[balls].any(axis=1)).any():
        ball = np.where(free, merit - explained, -np.inf).argmax()
        taken[balls[ball]] = True
        explained = np.maximum(explained, REACH * centres @ centres[ball])
        chosen.append(pile[np.isin(members, balls[ball])])
    return chosen


def _nearness(centres: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    k = min(NEAREST_LABELS, len(labelled))
    blocks = np.array_split(centres, len(centres) // 1024 + 1)
    return np.concatenate([np.partition(b @ labelled.T, -k)[:, -k:].mean(axis=1) for b in blocks])


def find_candidates(results: Results) -> list[np.ndarray]:
    """Each candidate's rows in the shards, likeliest first.

    A large run is searched in a sample, which keeps groups whole.
    """
    labelled = np.concatenate([block.images["label"] >= 0 for block in results.blocks()])
    shares = SAMPLE_IMAGES / np.bincount(labelled, minlength=2).clip(1)
    parts = []
    for block in results.blocks():
        chance = (block.groups * 0.6180339887498949) % 1  # spreads any run of numbers evenly
        kept = chance < shares[(block.images["label"] >= 0).astype(int)]
        parts.append((block.images[kept], block.embeddings[kept], block.groups[kept]))
    images, points, groups = (np.concatenate(part) for part in zip(*parts, strict=True))
    return [images["row"][found] for found in rank_candidates(points, images["label"], groups)]


def write_candidates(results: Results) -> None:
    found = find_candidates(results)
    wanted = {row for rows in found for row in rows.tolist()}
    paths = {row: path for row, path in _pile(results) if row in wanted}
    lines = [(n, paths[row]) for n, rows in enumerate(found, 1) for row in rows.tolist()]
    write_table(results.run / FILE, ("candidate", "path"), lines)


def read_candidates(results: Results) -> list[np.ndarray]:
    """As `find_candidates`, from the run's file if it has one."""
    if not (results.run / FILE).is_file():
        return find_candidates(results)
    lines = read_table(results.run / FILE, ("candidate", "path"))
    numbers = {line["path"]: line["candidate"] for line in lines}
    found: dict[str, list[int]] = {number: [] for number in numbers.values()}
    for row, path in _pile(results):
        if path in numbers:
            found[numbers[path]].append(row)
    return [np.array(rows) for rows in found.values() if rows]


def _pile(results: Results) -> Iterator[tuple[int, str]]:
    for block in results.blocks():
        for index in np.flatnonzero(block.images["label"] < 0).tolist():
            yield int(block.images["row"][index]), block.paths[index]
