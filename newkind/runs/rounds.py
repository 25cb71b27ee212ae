"""Starting from what earlier rounds found and a person named.

A round trains from the pretrained backbone again, since a trained tail has learnt to ignore
what would set yet newer classes apart. What carries over is membership: earlier images are
recognised by their bytes, and the sure members of each cluster hold its id in place.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from newkind.core.card import Cluster, ModelCard, unnamed_label
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset, NoShards
from newkind.datasets.joined import Joined
from newkind.runs.results import Results
from newkind.runs.training_set import TrainingSet, hold_out, old_clusters

SURE = 0.9  # a member is sure from this confidence up, or within the surer half of its cluster
ENOUGH = 0.5  # a cluster brings its images along when the new data has less of them than this


@dataclass(frozen=True)
class Members:
    """The labelled and the sure images of one earlier round."""

    results: Results
    rows: np.ndarray
    digests: np.ndarray
    cluster_ids: np.ndarray


def next_round(
    dataset: Dataset, previous: Path, *, held_out_share: float, seed: int
) -> TrainingSet:
    rounds = list(_history(previous))
    earlier = ModelCard.load(previous).clusters  # with the names that a person gave
    members = _members(rounds)
    known, next_id = _known(earlier, dataset.classes, members, rounds)
    prototype = np.full(next_id, -1)
    prototype[[cluster.id for cluster in known]] = np.arange(len(known))

    parts, rows, hints = _locate(dataset, members, prototype)
    first_named = {cluster.label: index for index, cluster in reversed(list(enumerate(known)))}
    given = np.full(len(hints), -1)
    given[: len(dataset)] = np.array([*map(first_named.get, dataset.classes), -1])[dataset.labels]

    # A person's label always wins, and unnamed clusters are only hinted at, never taught.
    told = hold_out(given, held_out_share, seed)
    hints = np.where(given >= 0, told, hints)
    is_old = np.array([*(cluster.status == "old" for cluster in known), False])
    labels = np.where(is_old[hints], hints, -1)
    images = Joined(parts) if len(parts) > 1 else dataset
    return TrainingSet(dataset, images, rows, given, labels, hints, known, next_id, previous)


def following_members(
    clusters: tuple[Cluster, ...], earlier: np.ndarray, now: np.ndarray
) -> tuple[Cluster, ...]:
    """Give each unnamed id to the prototype that ended with its members.

    Nothing teaches unnamed clusters, so training may have swapped them. `earlier` and `now` are
    each member's prototype before and after.
    """
    overlap = np.eye(len(clusters)) / 2  # with no evidence, an id stays where it is
    np.add.at(overlap, (now, earlier), 1)
    new = np.flatnonzero([cluster.status == "new" for cluster in clusters])
    source = np.arange(len(clusters))
    source[new] = new[linear_sum_assignment(overlap[np.ix_(new, new)], maximize=True)[1]]
    return tuple(clusters[index] for index in source)


def _history(run: Path) -> Iterator[Results]:
    """The rounds so far, latest first, as far back as their folders still exist."""
    results, seen = Results(run), set()
    while results.summary.run_id not in seen:
        seen.add(results.summary.run_id)
        yield results
        before = results.summary.previous_run
        if before is None or not Path(before).is_dir():
            return
        results = Results(Path(before))


def _members(rounds: list[Results]) -> list[Members]:
    """Each image counts in the latest round that had it."""
    members, later = [], np.empty(0, np.uint64)
    for results in rounds:
        images, best, confidence = _assigned(results)
        labelled = images["label"] >= 0
        sure = labelled.copy()
        for index in np.unique(best[~labelled]):
            own = ~labelled & (best == index)
            sure[own] = confidence[own] >= min(SURE, np.median(confidence[own]))
        keep = sure & ~np.isin(images["digest"], later)
        ids = np.array([cluster.id for cluster in results.summary.clusters])
        ids = ids[np.where(labelled, images["label"], best)]
        members.append(Members(results, images["row"][keep], images["digest"][keep], ids[keep]))
        later = np.concatenate([later, images["digest"]])
    return members


def _assigned(results: Results) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    temperature = ModelCard.load(results.run).calibration.temperature
    images, best, confidence = [], [], []
    for block in results.blocks():
        probabilities = softmax(block.pooled @ results.prototypes.T / temperature, axis=1)
        images.append(block.images)
        best.append(probabilities.argmax(axis=1))
        confidence.append(probabilities.max(axis=1))
    return np.concatenate(images), np.concatenate(best), np.concatenate(confidence)


def _known(
    earlier: tuple[Cluster, ...],
    names: tuple[str, ...],
    members: list[Members],
    rounds: list[Results],
) -> tuple[tuple[Cluster, ...], int]:
    """Earlier clusters that have an image, then classes labelled since; and the next free id."""
    occupied = set(np.concatenate([part.cluster_ids for part in members]).tolist())
    kept = tuple(
        cluster.model_copy(update={"status": "old"})
        if cluster.label != unnamed_label(cluster.id) or cluster.label in names
        else cluster
        for cluster in earlier
        if cluster.id in occupied or cluster.label in names
    )
    next_id = 1 + max(cluster.id for results in rounds for cluster in results.summary.clusters)
    labels = {cluster.label for cluster in kept}
    added = old_clusters([name for name in names if name not in labels], next_id)
    return kept + added, next_id + len(added)


def _locate(
    dataset: Dataset, members: list[Members], prototype: np.ndarray
) -> tuple[list[Dataset], np.ndarray, np.ndarray]:
    """The data sets to read, the rows that take part, and each row's earlier prototype or -1."""
    digests = np.concatenate([part.digests for part in members])
    ids = np.concatenate([part.cluster_ids for part in members])
    order = np.argsort(digests)
    match = order[np.searchsorted(digests, dataset.digests, sorter=order) % len(order)]
    hints = [np.where(digests[match] == dataset.digests, prototype[ids[match]], -1)]

    present = np.bincount(ids, np.isin(digests, dataset.digests), len(prototype))
    scarce = (present < ENOUGH * np.bincount(ids, minlength=len(prototype))) & (prototype >= 0)
    parts, rows = [dataset], [np.arange(len(dataset))]
    for part in members:
        brought = scarce[part.cluster_ids] & ~np.isin(part.digests, dataset.digests)
        if brought.any():
            earlier = _shards_of(part)
            rows.append(sum(map(len, parts)) + np.sort(part.rows[brought]))
            hints.append(np.full(len(earlier), -1))
            hints[-1][part.rows[brought]] = prototype[part.cluster_ids[brought]]
            parts.append(earlier)
    return parts, np.concatenate(rows), np.concatenate(hints)


def _shards_of(members: Members) -> Dataset:
    location = members.results.shards
    try:
        dataset = Dataset(location)
        if (
            members.rows.max() < len(dataset)
            and (dataset.digests[members.rows] == members.digests).all()
        ):
            return dataset
    except NoShards:
        pass
    raise UserError(
        f"This round needs images of {members.results.run}, but its shards at {location} are gone "
        "or changed. Restore them, or keep the earlier images in this round's folders."
    )
