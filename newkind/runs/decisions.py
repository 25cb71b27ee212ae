"""What a person can decide in review: one `Step`, and the `Standing` that all steps add up to.

Both name a class by its current label. The log keeps the class's id, so decisions follow their
class through renames and merges, and back again when one of those is reverted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from newkind.core.card import Cluster

JUNK = "junk"  # the class of what nobody wants sorted

Names = Mapping[int, str | None]  # cluster id -> label; None for a dissolved cluster


class Decision(NamedTuple):
    """An item is of this class."""

    row: int  # in the shards
    digest: int
    path: str  # with its box, if it has one
    label: str | None  # None takes back the item's earlier decision and rejections
    checked: bool = False  # given for the second time, so no longer a likely mistake
    guess: str | None = None  # for an item drawn at random: what was predicted until then


class Rejection(NamedTuple):
    """An item is not of this class. An item may have several rejections."""

    row: int
    digest: int
    path: str
    label: str


@dataclass(frozen=True)
class Step:
    """One action of a person. It is saved, undone and reverted as a whole."""

    summary: str
    decisions: Sequence[Decision] = ()
    names: Names = field(default_factory=dict)  # clusters with the same label are one class
    different: Sequence[tuple[str, str]] = ()  # pairs of classes that must not be merged
    rejections: Sequence[Rejection] = ()
    dismissed: Sequence[Sequence[int]] = ()  # candidates that are no class, as their items' digests
    set_aside: Sequence[int] = ()  # digests of items that join the test set
    reverts: int | None = None  # the id of an earlier step that this one cancels


@dataclass(frozen=True)
class Standing:
    """What the steps in force add up to."""

    step: int = 0  # the id of the last of them
    decisions: Sequence[Decision] = ()  # each item's latest, oldest first
    rejections: Sequence[Rejection] = ()
    names: Names = field(default_factory=dict)  # empty before the first step
    different: frozenset[frozenset[str]] = frozenset()
    dismissed: tuple[frozenset[int], ...] = ()
    set_aside: frozenset[int] = frozenset()  # the test set's digests
    sample: Sequence[bool] = ()  # whether each spot-checked prediction was right, oldest first
    since_sample: int = 0  # decisions made after the last spot check
    teaches: bool = False  # whether review's classifier has a decision to learn from
    undo: str | None = None  # the summary of the step that undo would take back
    redo: str | None = None

    @property
    def labels_in_use(self) -> set[str]:
        """The classes that some decision or rejection is about."""
        decided = {decision.label for decision in self.decisions if decision.label is not None}
        return decided | {rejection.label for rejection in self.rejections}

    def names_over(self, trained: Sequence[Cluster]) -> dict[int, str | None]:
        """Every cluster's label, including clusters made in review.

        Of the clusters that share a label, the one that has had it longest comes first. Its id is
        the id of the class.
        """
        names: dict[int, str | None] = {c.id: c.label for c in trained if c.id not in self.names}
        names.update(self.names)
        # A class that was made before the run was trained again has no cluster yet.
        for label in sorted(self.labels_in_use.difference(names.values())):
            names[max(names) + 1] = label
        return names


class HistoryEntry(NamedTuple):
    id: int
    time: str  # UTC, as "YYYY-MM-DD HH:MM:SS"
    summary: str
    reverted: bool
    revertible: bool


def class_ids(names: Names) -> dict[str, int]:
    """Label -> the id of its class, which is that of the first cluster with the label."""
    ids: dict[str, int] = {}
    for id, label in names.items():
        if label is not None:
            ids.setdefault(label, id)
    return ids
