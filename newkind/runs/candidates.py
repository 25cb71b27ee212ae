"""`candidates.csv`: the candidates of a run, found in its results and kept in a file."""

from collections.abc import Iterator

import numpy as np

from newkind.core.tables import read_table, write_table
from newkind.features.candidates import rank_candidates
from newkind.features.vectors import group_chances
from newkind.runs.results import Results

FILE = "candidates.csv"
SAMPLE_IMAGES = 20_000  # of the pile, and of the labelled images


def find_candidates(results: Results) -> list[np.ndarray]:
    """Each candidate's rows in the shards, likeliest first.

    A large run is searched in a sample, which keeps groups whole. The search reads the frozen
    features, since training draws a missed class into the cluster that holds it.
    """
    labelled = np.concatenate([block.images["label"] >= 0 for block in results.blocks()])
    shares = SAMPLE_IMAGES / np.bincount(labelled, minlength=2).clip(1)
    parts = []
    for block in results.blocks():
        chance = group_chances(block.groups)
        kept = chance < shares[(block.images["label"] >= 0).astype(int)]
        parts.append((block.images[kept], block.embeddings[kept], block.groups[kept]))
    images, points, groups = (np.concatenate(part) for part in zip(*parts, strict=True))
    clusters = results.scores(points).argmax(axis=1)
    candidates = rank_candidates(points @ results.frozen_axes, images["label"], groups, clusters)
    return [images["row"][members] for members in candidates]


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
