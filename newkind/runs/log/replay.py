"""From the stored steps to a `Standing`: the last word on each item and on each cluster.

Nothing is ever inverted. To undo or revert a step is to replay the others without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from newkind.runs.decisions import Decision, Rejection, Standing

ItemKey = tuple[int, int]  # row and digest


class StepRow(NamedTuple):
    """The part of a step that is read again each time, since undo and redo change `state`."""

    id: int
    state: Literal["fixed", "done", "undone"]  # a fixed step cannot be taken back
    reverts: int | None
    token: int


class ClassRef(NamedTuple):
    """A class as it was when a step was taken."""

    run: str  # cluster ids belong to one training
    id: int | None
    label: str


class Naming(NamedTuple):
    cluster: int
    label: str | None
    class_id: int | None  # of the class that the cluster was in until then


class StoredDecision(NamedTuple):
    position: int  # in the log
    decision: Decision
    of: ClassRef


class StoredRejection(NamedTuple):
    step: int
    rejection: Rejection
    of: ClassRef


@dataclass(slots=True)
class StoredStep:
    """The part of a step that never changes."""

    run: str
    time: str
    summary: str
    decisions: dict[ItemKey, StoredDecision | None] = field(default_factory=dict)
    cleared: list[ItemKey] = field(default_factory=list)  # items whose rejections it lifts
    rejections: list[StoredRejection] = field(default_factory=list)
    names: list[Naming] = field(default_factory=list)
    different: list[tuple[ClassRef, ClassRef]] = field(default_factory=list)
    dismissed: list[frozenset[int]] = field(default_factory=list)
    set_aside: list[int] = field(default_factory=list)
    sample: dict[ItemKey, bool] = field(default_factory=dict)

    def names_only(self) -> "StoredStep":
        return StoredStep(self.run, self.time, self.summary, names=self.names)


Steps = Sequence[tuple[StepRow, StoredStep]]  # oldest first


def reverted_ids(steps: Steps) -> set[int]:
    """The steps that a later step cancels. That step may be cancelled in its turn."""
    reverted: set[int] = set()
    for row, _ in reversed(steps):
        if row.reverts is not None and row.state != "undone" and row.id not in reverted:
            reverted.add(row.reverts)
    return reverted


def replay(steps: Steps, run_id: str, *, inherited: bool = False) -> Standing:
    """`inherited`: the fixed steps hold earlier rounds' decisions, and those teach as well."""
    reverted = reverted_ids(steps)
    live = [pair for pair in steps if pair[0].state != "undone" and pair[0].id not in reverted]
    classes = _Classes(live, run_id)
    decisions = _decisions(live, classes)
    rejections = _rejections(live, classes, decisions)
    sample, since_sample = _spot_checks(live)
    pairs = {frozenset(map(classes.label, pair)) for _, step in live for pair in step.different}

    done = [pair for pair in steps if pair[0].state == "done"]
    undone = [step for row, step in steps if row.state == "undone"]
    teaching = [step for row, step in live if inherited or row.state == "done"]
    has_lesson = any(step.decisions or step.rejections for step in teaching)
    latest = done or live
    return Standing(
        step=latest[-1][0].id if latest else 0,
        decisions=decisions,
        rejections=rejections,
        names=classes.names,
        different=frozenset(
            pair for pair in (frozenset(filter(None, p)) for p in pairs) if len(pair) == 2
        ),
        dismissed=tuple(members for _, step in live for members in step.dismissed),
        set_aside=frozenset(digest for _, step in live for digest in step.set_aside),
        sample=sample,
        since_sample=since_sample,
        teaches=has_lesson and bool(decisions or rejections),
        undo=done[-1][1].summary if done else None,
        redo=undone[0].summary if undone else None,
    )


class _Classes:
    """Each cluster's label after the steps."""

    def __init__(self, live: Steps, run_id: str) -> None:
        self._run_id = run_id
        self._names_by_run: dict[str, dict[int, str | None]] = {run_id: {}}
        self._first_ids: dict[str | None, int] = {}  # who first had each label, in this training
        self.names = self._names_by_run[run_id]
        for _, step in live:
            if step.names:
                self._apply(step)

    def label(self, of: ClassRef) -> str | None:
        """What the class is called now. None if it is dissolved."""
        if of.run == self._run_id and of.id is not None:
            # If the step that made the class is reverted, the later ones still need it.
            return self.names.setdefault(of.id, of.label)
        label: str | None = of.label
        if of.id is not None:
            label = self._names_by_run.get(of.run, {}).get(of.id, label)
        if label is None or label not in self._first_ids:
            return label
        return self.names[self._first_ids[label]]

    def _apply(self, step: StoredStep) -> None:
        names = self._names_by_run.setdefault(step.run, {})
        # A cluster that was renamed as part of a merged class is left alone once it is out again.
        namings = [
            naming
            for naming in step.names
            if naming.class_id is None or names.get(naming.cluster) == names.get(naming.class_id)
        ]
        for cluster, label, _ in namings:
            if names.get(cluster) != label:
                names.pop(cluster, None)  # so that it comes after those that had the label before
            names[cluster] = label
            if step.run == self._run_id:
                self._first_ids.setdefault(label, cluster)


def _decisions(live: Steps, classes: _Classes) -> list[Decision]:
    latest: dict[ItemKey, StoredDecision | None] = {}
    for _, step in live:
        latest.update(step.decisions)
    decisions = []
    for _, decision, of in sorted(filter(None, latest.values())):
        label = classes.label(of)
        if label is not None:
            decisions.append(decision if label == of.label else decision._replace(label=label))
    return decisions


def _rejections(live: Steps, classes: _Classes, decisions: list[Decision]) -> list[Rejection]:
    """All that were not lifted, either with the item's decision or by a decision for that class."""
    stored = [each for _, step in live for each in step.rejections]
    if not stored:
        return []
    cleared_at = {item: row.id for row, step in live for item in step.cleared}
    decided = {(decision.row, decision.digest): decision.label for decision in decisions}
    rejections = []
    for step_id, rejection, of in stored:
        item = (rejection.row, rejection.digest)
        label = classes.label(of)
        if label is not None and label != decided.get(item) and step_id >= cleared_at.get(item, 0):
            rejections.append(rejection if label == of.label else rejection._replace(label=label))
    return list(dict.fromkeys(rejections))


def _spot_checks(live: Steps) -> tuple[list[bool], int]:
    """Whether each spot-checked prediction was right, and the number of decisions since.

    An item counts once. If it is drawn again, its prediction is the person's own label.
    """
    sample: dict[ItemKey, bool] = {}
    since = 0
    for _, step in live:
        if step.sample:
            for item, was_right in step.sample.items():
                sample.setdefault(item, was_right)
            since = 0
        else:
            since += len(step.decisions)
    return list(sample.values()), since
