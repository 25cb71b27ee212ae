"""Starting from what earlier rounds found, and from what a person named and decided.

A round trains from the pretrained backbone again, since a trained tail has learnt to ignore
what would set yet newer classes apart. What carries over is membership: earlier images are
recognised by their bytes. A person's decisions are taught as labels. The model's sure guesses
only place the prototypes at the start, which holds each cluster's id in place.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from newkind.core.card import Cluster
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset, NoShards
from newkind.datasets.joined import Joined
from newkind.runs.history import Round, first_free_id, read_rounds
from newkind.runs.names import is_unnamed
from newkind.runs.training_set import TrainingSet, hold_out, old_clusters

ENOUGH = 0.5  # a cluster brings its images along when the new data has less of them than this
ANCHORS = 12  # the surest members that stand for a class with a name but no label


def next_round(
    dataset: Dataset,
    previous: Path,
    *,
    held_out_share: float,
    seed: int,
    teach_guesses: bool = False,
) -> TrainingSet:
    """`teach_guesses` takes every sure guess for a label, as a run of the first release did."""
    rounds = read_rounds(previous)
    members = np.concatenate([each.members for each in rounds])
    known, next_id = _known(rounds[0].clusters, dataset.classes, members, first_free_id(previous))
    prototype = np.full(next_id, -1)
    prototype[[cluster.id for cluster in known]] = np.arange(len(known))

    parts, rows, member_of = _locate(dataset, rounds, members, prototype)
    hints = np.where(member_of >= 0, prototype[members["cluster"][member_of]], -1)
    first_named = {cluster.label: index for index, cluster in reversed(list(enumerate(known)))}
    class_of = np.array([*(first_named[cluster.label] for cluster in known), -1])
    given = np.full(len(hints), -1)
    given[: len(dataset)] = np.array([*map(first_named.get, dataset.classes), -1])[dataset.labels]
    _correct(given[: len(dataset)], dataset, rounds, class_of[prototype])

    # A person's label always wins, and unnamed clusters are only hinted at, never taught.
    told = hold_out(given, held_out_share, seed)
    hints = np.where(given >= 0, told, hints)
    is_old = np.array([*(cluster.status == "old" for cluster in known), False])
    labels = np.where(is_old[hints], hints, -1)
    if not teach_guesses:
        earlier = members[member_of]
        guessed = (given < 0) & (earlier["given"] < 0) & ~earlier["decided"]
        labels = _without_guesses(labels, guessed, earlier["confidence"], class_of)
    images = Joined(parts) if len(parts) > 1 else dataset
    data = TrainingSet(dataset, images, rows, given, labels, hints, known, next_id, previous)
    carried = rows[rows >= len(dataset)]
    return replace(data, groups=_carried_groups(len(given), carried, members[member_of[carried]]))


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


def _known(
    earlier: tuple[Cluster, ...], names: tuple[str, ...], members: np.ndarray, next_id: int
) -> tuple[tuple[Cluster, ...], int]:
    """Earlier clusters that have an image, then classes labelled since; and the next free id."""
    occupied = set(members["cluster"].tolist())
    kept = tuple(
        cluster.model_copy(update={"status": "old"})
        if not is_unnamed(cluster) or cluster.label in names
        else cluster
        for cluster in earlier
        if cluster.id in occupied or cluster.label in names
    )
    labels = {cluster.label for cluster in kept}
    added = old_clusters([name for name in names if name not in labels], next_id)
    return kept + added, next_id + len(added)


def _correct(given: np.ndarray, dataset: Dataset, rounds: list[Round], of_id: np.ndarray) -> None:
    """Change each label that was corrected in review, unless its file has been changed since."""
    for each in reversed(rounds):
        fixes = {
            (digest, of_id[was]): of_id[now]
            for digest, now, was in each.corrections[["digest", "cluster", "given"]].tolist()
            if min(of_id[was], of_id[now]) >= 0
        }
        for row in np.flatnonzero(np.isin(dataset.digests, each.corrections["digest"])):
            given[row] = fixes.get((int(dataset.digests[row]), given[row]), given[row])


def _without_guesses(
    labels: np.ndarray, guessed: np.ndarray, confidence: np.ndarray, class_of: np.ndarray
) -> np.ndarray:
    """A class that was only named keeps its surest few, or nothing would tie its name to it."""
    kept = np.where(guessed, -1, labels)
    untaught = (labels >= 0) & ~np.isin(class_of[labels], class_of[kept])
    for prototype in np.unique(labels[untaught]):
        rows = np.flatnonzero(labels == prototype)
        kept[rows[np.argsort(-confidence[rows], kind="stable")[:ANCHORS]]] = prototype
    return kept


def _locate(
    dataset: Dataset, rounds: list[Round], members: np.ndarray, prototype: np.ndarray
) -> tuple[list[Dataset], np.ndarray, np.ndarray]:
    """The data sets to read, the rows that take part, and each row's place in `members` or -1."""
    digests, ids = members["digest"], members["cluster"]
    order = np.argsort(digests)
    match = order[np.searchsorted(digests, dataset.digests, sorter=order) % len(order)]
    member_of = [np.where(digests[match] == dataset.digests, match, -1)]

    here = np.isin(digests, dataset.digests)
    present = np.bincount(ids, here, len(prototype))
    scarce = (present < ENOUGH * np.bincount(ids, minlength=len(prototype))) & (prototype >= 0)
    round_of = np.repeat(np.arange(len(rounds)), [len(each.members) for each in rounds])
    parts, rows = [dataset], [np.arange(len(dataset))]
    for number, each in enumerate(rounds):
        if len(brought := np.flatnonzero(scarce[ids] & ~here & (round_of == number))):
            earlier = _shards_of(each)
            rows.append(sum(map(len, parts)) + np.sort(members["row"][brought]))
            member_of.append(np.full(len(earlier), -1))
            member_of[-1][members["row"][brought]] = brought
            parts.append(earlier)
    return parts, np.concatenate(rows), np.concatenate(member_of)


def _carried_groups(images: int, rows: np.ndarray, members: np.ndarray) -> np.ndarray | None:
    """Each carried image keeps the group that its own round gave it. None if all were alone."""
    if (members["group"] == members["row"]).all():
        return None
    groups = np.arange(images)
    groups[rows] += members["group"] - members["row"]
    return groups


def _shards_of(earlier: Round) -> Dataset:
    location, rows = earlier.results.shards, earlier.members["row"]
    try:
        dataset = Dataset(location)
        if rows.max() < len(dataset) and (dataset.digests[rows] == earlier.members["digest"]).all():
            return dataset
    except NoShards:
        pass
    raise UserError(
        f"This round needs images of {earlier.results.run}, but its shards at {location} are gone "
        "or changed. Restore them, or keep the earlier images in this round's folders."
    )
