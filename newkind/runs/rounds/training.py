"""The next round's training set.

A round trains from the pretrained backbone again, since a trained tail has learnt to ignore
what would set yet newer classes apart. What carries over is membership: earlier items are
recognised by their bytes. A person's decisions are learnt as labels. Confident predictions only
place the prototypes at the start, which holds each cluster's id in place.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from newkind.core import storage
from newkind.core.card import Cluster
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.joined import Joined
from newkind.datasets.manifest import NoShards
from newkind.runs.decisions import class_ids
from newkind.runs.names import is_unnamed
from newkind.runs.rounds.past import Past, PastRound, read_past
from newkind.runs.training_set import TrainingSet, hold_out

CONFIDENT = 0.9  # from this confidence up, or within the more confident half of its cluster
ENOUGH = 0.5  # a cluster brings its images along when the new data has less of them than this
ANCHORS = 12  # the most confident members that stand for a class with a name but no label


@dataclass(frozen=True)
class Carried:
    """What a round takes over, as `handover` stores it."""

    past: Past
    shards: list[Dataset | None]  # of each of `past.rounds`; None if it adds no item
    rows: np.ndarray  # ascending: the earlier items that are not in this round's own shards
    labels: np.ndarray  # of those rows: the prototype of a labelled item's class, otherwise -1
    decisions: dict[int, int]  # row -> cluster id, for own and earlier items
    without_images: tuple[Cluster, ...]  # named classes that training cannot learn


def next_round(
    dataset: Dataset, previous: Path, *, held_out_share: float, seed: int
) -> TrainingSet:
    past = read_past(previous)
    input_labels = _input_labels(dataset, past)
    shards, earlier_rows, item_of = _join(dataset, past)
    parts = [part for part in shards if part is not None]
    images = Joined([dataset, *parts]) if parts else dataset

    # From here on each array has an entry a row of `images`, and a class is a cluster id.
    is_own = np.arange(len(item_of)) < len(dataset)
    before = past.items[item_of]  # meaningless where `item_of` is -1
    was_labelled = (item_of >= 0) & before["labelled"]
    was_decided = (item_of >= 0) & before["decided"]
    earlier_class = np.where(item_of >= 0, before["cluster"], -1)
    given = np.pad(input_labels, (0, len(item_of) - len(dataset)), constant_values=-1)
    _correct(given, images.digests, np.where(was_decided, earlier_class, -1), past)

    set_aside = np.isin(images.digests, np.array(list(past.set_aside), np.uint64))
    by_person = (was_labelled | was_decided) & (earlier_class >= 0)
    is_member = ~set_aside & (by_person | (item_of >= 0) & _confident(past.items)[item_of])
    member_of = np.where(given >= 0, given, np.where(is_member, earlier_class, -1))
    member_of[set_aside] = -1
    is_brought = is_member & (by_person | _is_scarce(member_of, is_own))
    rows = np.flatnonzero(~set_aside & (is_own | is_brought))

    # From here on a class is a prototype.
    known, without_images = _known(past, set(member_of[rows].tolist()))
    own_prototype, class_prototype = _prototypes(past, known)
    labelled_as = np.where(is_own, given, np.where(was_labelled, earlier_class, -1))
    _require_trainable(labelled_as, class_prototype, past)
    given = class_prototype[given]
    visible = hold_out(np.where(set_aside, -1, given), held_out_share, seed)
    pseudo_labels = np.where(given >= 0, visible, own_prototype[member_of])
    is_named = np.array([*(not is_unnamed(cluster) for cluster in known), False])
    labels = _without_predictions(
        np.where(is_named[pseudo_labels], pseudo_labels, -1),
        predicted=(given < 0) & ~by_person,
        confidence=before["confidence"],
        class_of=class_prototype[[*(cluster.id for cluster in known), -1]],
    )

    # A label in this round's input is the later word, and outranks an earlier decision.
    agrees = (given < 0) | (given == class_prototype[earlier_class])
    decided = np.flatnonzero(by_person & agrees & (was_decided | is_own & (given < 0)))
    decisions = dict(zip(decided.tolist(), earlier_class[decided].tolist(), strict=True))
    earlier_labels = class_prototype[labelled_as[earlier_rows]]
    return TrainingSet(
        dataset=dataset,
        images=images,
        rows=rows,
        given=given,
        labels=labels,
        pseudo_labels=pseudo_labels,
        known=known,
        next_id=past.next_id,
        previous=previous,
        groups=_groups(len(item_of), earlier_rows, before[earlier_rows]),
        carried=Carried(past, shards, earlier_rows, earlier_labels, decisions, without_images),
    )


def describe_carried(data: TrainingSet) -> str:
    """For the plan: what a round takes over from earlier ones. Empty in a first round."""
    if data.carried is None:
        return ""
    carried = data.carried
    past = carried.past
    clusters = (*data.known, *carried.without_images)
    named = {c.label for c in clusters if not is_unnamed(c) and c.id not in past.added}
    unnamed = {cluster.label for cluster in clusters if is_unnamed(cluster)}
    in_training = int((data.rows >= len(data.dataset)).sum())
    counts = {
        "named classes": len(named),
        "unnamed clusters": len(unnamed),
        "decisions": len(carried.decisions),
        "rejections": len(past.rejections),
        f"earlier images, of which {in_training:,} are trained on again": len(carried.rows),
        "test images, which are not trained on": len(past.set_aside),
    }
    listed = "; ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    rounds = ", ".join(each.folder.name for each in reversed(past.rounds))
    return f"Carried over from {rounds}: {listed}."


def following_members(
    clusters: tuple[Cluster, ...], earlier: np.ndarray, now: np.ndarray
) -> tuple[Cluster, ...]:
    """Give each unnamed id to the prototype that ended with its members.

    No label holds an unnamed cluster in place, so training may have swapped them. `earlier` and
    `now` are each member's prototype before and after.
    """
    overlap = np.eye(len(clusters)) / 2  # with no evidence, an id stays where it is
    np.add.at(overlap, (now, earlier), 1)
    unnamed = np.flatnonzero([is_unnamed(cluster) for cluster in clusters])
    _, matches = linear_sum_assignment(overlap[np.ix_(unnamed, unnamed)], maximize=True)
    source = np.arange(len(clusters))
    source[unnamed] = unnamed[matches]
    return tuple(clusters[index] for index in source)


def _input_labels(dataset: Dataset, past: Past) -> np.ndarray:
    """[n] the class id of each of this round's labels, or -1. New classes are added to `past`."""
    ids = []
    for name in dataset.classes:
        id = past.class_called(name)
        if id is None:
            id = past.add_class(name)
            past.added.add(id)
        past.old.update(other for other, label in past.names.items() if label == past.names[id])
        ids.append(id)
    return np.array([*ids, -1])[dataset.labels]


def _join(dataset: Dataset, past: Past) -> tuple[list[Dataset | None], np.ndarray, np.ndarray]:
    """Number the rows of the earlier rounds' shards after this round's.

    Returns:
        Each earlier round's shards, or None if this round has all of its items. The rows of the
        earlier items that this round lacks. Each row's place in `past.items`, or -1.
    """
    items = past.items
    # Of an image's copies, the one that a person decided or labelled speaks for all.
    order = np.lexsort((~items["labelled"], ~items["decided"], items["digest"]))
    match = order[np.searchsorted(items["digest"][order], dataset.digests) % len(order)]
    item_of = [np.where(items["digest"][match] == dataset.digests, match, -1)]

    lacking = ~np.isin(items["digest"], dataset.digests)
    shards: list[Dataset | None] = []
    for index, earlier in enumerate(past.rounds):
        wanted = np.flatnonzero(lacking & (items["round"] == index))
        if not len(wanted):
            shards.append(None)
            continue
        part = _shards_of(earlier, items[wanted])
        shards.append(part)
        item_of.append(np.full(len(part), -1))
        item_of[-1][items["row"][wanted]] = wanted
    every = np.concatenate(item_of)
    return shards, len(dataset) + np.flatnonzero(every[len(dataset) :] >= 0), every


def _shards_of(earlier: PastRound, items: np.ndarray) -> Dataset:
    rows = items["row"]
    try:
        dataset = Dataset(earlier.shards)
        if rows.max() < len(dataset) and (dataset.digests[rows] == items["digest"]).all():
            return dataset
    except NoShards:
        pass
    problem = "that run is gone"
    if earlier.is_there:
        problem = f"its shards at {storage.shown(earlier.shards)} are gone or changed"
    raise UserError(
        f"This round needs {len(items):,} images of the earlier run {earlier.folder}, but "
        f"{problem}. No decision is lost. Restore it, or add its images to this round's "
        "--labelled and --unlabelled folders."
    )


def _correct(given: np.ndarray, digests: np.ndarray, decided: np.ndarray, past: Past) -> None:
    """Change each label that was corrected in review, unless the input has changed it since."""
    ids = class_ids(past.names)
    for row in np.flatnonzero((given >= 0) & (decided >= 0)).tolist():
        digest = int(digests[row])
        wrong = past.mislabelled.get(digest)
        if wrong in past.names and ids[past.names[wrong]] == given[row]:
            given[row] = decided[row]
        else:
            past.mislabelled.pop(digest, None)


def _confident(items: np.ndarray) -> np.ndarray:
    predicted = ~items["labelled"] & ~items["decided"] & (items["cluster"] >= 0)
    confident = np.zeros(len(items), bool)
    for id in np.unique(items["cluster"][predicted]):
        members = predicted & (items["cluster"] == id)
        confidence = items["confidence"][members]
        confident[members] = confidence >= min(CONFIDENT, np.median(confidence))
    return confident


def _is_scarce(cluster: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """For each row, whether this round's own shards hold too little of its cluster."""
    members = np.bincount(cluster + 1)
    present = np.bincount(cluster + 1, weights=is_own)
    is_scarce: np.ndarray = present < ENOUGH * members
    return is_scarce[cluster + 1]


def _known(past: Past, occupied: set[int]) -> tuple[tuple[Cluster, ...], tuple[Cluster, ...]]:
    """The clusters that have an image to train on, and the named classes that have none."""
    known = tuple(past.cluster(id) for id in past.names if id in occupied)
    trained = {cluster.label for cluster in known}
    others = [
        past.cluster(id) for label, id in class_ids(past.names).items() if label not in trained
    ]
    return known, tuple(cluster for cluster in others if not is_unnamed(cluster))


def _prototypes(past: Past, known: tuple[Cluster, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Cluster id -> its own prototype, and -> the first of its class. An id of -1 gives -1."""
    own = np.full(past.next_id + 1, -1)
    own[[cluster.id for cluster in known]] = np.arange(len(known))
    first = {cluster.label: at for at, cluster in reversed(list(enumerate(known)))}
    of_class = np.full(past.next_id + 1, -1)
    for id, label in past.names.items():
        of_class[id] = first.get(label, -1)
    return own, of_class


def _require_trainable(labelled_as: np.ndarray, prototype: np.ndarray, past: Past) -> None:
    for id in np.unique(labelled_as[labelled_as >= 0]).tolist():
        if prototype[id] < 0:
            raise UserError(
                f"Every image of {past.names[id]!r} is in the test set that was set aside, so "
                "there is none to learn the class from. Add other images of it to --labelled."
            )


def _without_predictions(
    labels: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, class_of: np.ndarray
) -> np.ndarray:
    """A class that was only named keeps a few, or nothing would tie its name to its images."""
    kept = np.where(predicted, -1, labels)
    only_named = (labels >= 0) & ~np.isin(class_of[labels], class_of[kept])
    for prototype in np.unique(labels[only_named]):
        rows = np.flatnonzero(labels == prototype)
        kept[rows[np.argsort(-confidence[rows], kind="stable")[:ANCHORS]]] = prototype
    return kept


def _groups(images: int, rows: np.ndarray, items: np.ndarray) -> np.ndarray | None:
    """Each earlier item keeps the group that its own round gave it. None if all were alone."""
    if (items["group"] == items["row"]).all():
        return None
    groups = np.arange(images)
    groups[rows] += items["group"] - items["row"]
    return groups
