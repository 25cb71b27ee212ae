"""Which images take part in a run, under which labels, and what its clusters are called."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from newkind.core.card import Cluster, unnamed_label
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.joined import Images
from newkind.runs.groups import Source, find_groups

if TYPE_CHECKING:
    from newkind.runs.rounds.training import Carried

MAX_HELD_OUT = 2000  # more would not calibrate any better
MOST_OF_A_CLASS = 0.25  # that whole groups may hold out


@dataclass(frozen=True)
class TrainingSet:
    """The arrays have an entry a row of `images`, and name a prototype or hold -1."""

    dataset: Dataset  # the run's own shards
    images: Images  # those, and after them any of earlier rounds
    rows: np.ndarray  # those that take part, ascending
    given: np.ndarray  # a person's labels
    labels: np.ndarray  # what training learns from: not those held out, but earlier decisions
    pseudo_labels: np.ndarray  # those, and the sure members of earlier rounds' clusters
    known: tuple[Cluster, ...]  # the first prototypes; discovery adds the others
    next_id: int
    previous: Path | None = None  # the run of the round before
    source: Source = "none"  # of the groups
    groups: np.ndarray | None = None  # each group's first row; None if every image is alone
    carried: "Carried | None" = None  # what a later round takes over

    @property
    def set_aside(self) -> np.ndarray:
        """The rows of the run's own shards that an earlier round put in the test set."""
        return np.setdiff1d(np.arange(len(self.dataset)), self.rows)

    def group_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.groups is None else self.groups[rows]

    @property
    def known_classes(self) -> int:
        return len({cluster.label for cluster in self.known})

    def pile(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows that the run was asked to sort."""
        own = rows[rows < len(self.dataset)]
        return own[self.given[own] < 0]

    def clusters(self, classes: int) -> tuple[Cluster, ...]:
        """One a prototype. Clusters that a person merged keep a prototype each."""
        if classes < self.known_classes:
            raise UserError(
                f"model.classes (--classes) is {classes}, but {self.known_classes} classes are "
                "known already. It counts old and new classes together: give "
                f"{self.known_classes} or more, or leave it out to have it estimated."
            )
        if classes > len(self.rows):
            raise UserError(
                f"model.classes (--classes) is {classes}, but there are only {len(self.rows)} "
                "images. Lower it, or leave it out to have it estimated."
            )
        ids = range(self.next_id, self.next_id + classes - self.known_classes)
        return self.known + tuple(Cluster(id=i, label=unnamed_label(i), status="new") for i in ids)


def first_round(dataset: Dataset, *, held_out_share: float, seed: int) -> TrainingSet:
    given = dataset.labels.astype(np.int64)
    labels = hold_out(given, held_out_share, seed)
    known = old_clusters(dataset.classes, first_id=0)
    return TrainingSet(
        dataset, dataset, np.arange(len(dataset)), given, labels, labels, known, len(known)
    )


def with_groups(data: TrainingSet, source: Source, held_out_share: float, seed: int) -> TrainingSet:
    """Find the groups, and hold out whole ones: a burst's other frames would give it away."""
    own = find_groups(data.dataset, source)
    alone = np.arange(len(data.given))
    if source == "none":
        return replace(data, source=source, groups=None)
    if (own == alone[: len(own)]).all():
        return replace(data, source=source)
    groups = np.concatenate([own, data.group_of(alone[len(own) :])])  # carried images keep theirs
    labelled = data.given >= 0
    trainable = data.given.copy()
    trainable[data.set_aside] = -1
    visible = _hold_out_groups(trainable, groups, held_out_share, seed)
    labels = np.where(labelled, visible, data.labels)
    pseudo_labels = np.where(labelled, visible, data.pseudo_labels)
    return replace(data, labels=labels, pseudo_labels=pseudo_labels, source=source, groups=groups)


def _hold_out_groups(given: np.ndarray, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A group may be larger than its class's share, so the classes share one quota."""
    labels = given.copy()
    labelled = np.flatnonzero(given >= 0)
    labelled = labelled[np.argsort(groups[labelled], kind="stable")]
    members = np.split(labelled, np.flatnonzero(np.diff(groups[labelled])) + 1)
    quota = min(int(share * len(labelled)), MAX_HELD_OUT)
    spare = np.bincount(given[labelled]) * max(share, MOST_OF_A_CLASS)
    for index in np.random.default_rng(seed).permutation(len(members))[: 4 * quota]:
        rows = members[index]
        taken = np.bincount(given[rows], minlength=len(spare))
        if len(rows) <= quota and (taken <= spare).all():
            labels[rows] = -1
            quota -= len(rows)
            spare -= taken
    return labels


def old_clusters(names: Sequence[str], first_id: int) -> tuple[Cluster, ...]:
    return tuple(Cluster(id=i, label=name, status="old") for i, name in enumerate(names, first_id))


def hold_out(given: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Hide a share of each class's labels, rounded down, so that confidence can be calibrated."""
    labelled = np.random.default_rng(seed).permutation(np.flatnonzero(given >= 0))
    share = min(share, MAX_HELD_OUT / max(1, len(labelled)))
    by_class = labelled[np.argsort(given[labelled], kind="stable")]
    labels = given.copy()
    for members in np.split(by_class, np.flatnonzero(np.diff(given[by_class])) + 1):
        labels[members[: int(share * len(members))]] = -1
    return labels
