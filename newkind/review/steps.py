"""From what a person asks for to the step that records it. Nothing here changes anything."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from newkind.core.errors import UserError
from newkind.review.split import halves
from newkind.runs.decisions import Decision, Rejection, Step
from newkind.runs.history import first_free_id
from newkind.runs.labels.state import State
from newkind.runs.names import class_name
from newkind.runs.run import Conflict

Labels = Mapping[int, str | None]  # item -> class name; None takes its decisions back
Rejected = Sequence[tuple[int, str]]  # items, each with the name of a class that it is not in


class NamedHalf(NamedTuple):
    """A person's answer on one half of a split."""

    name: str
    kept: Sequence[int]
    rejected: Sequence[int]


def decide(
    state: State,
    labels: Labels,
    rejected: Rejected = (),
    *,
    create: Collection[str] | None = None,
    verb: str | None = None,
) -> Step:
    """Give items classes, or rule classes out for them. A label that no class has makes one.

    Args:
        create: the only names that may make a class. None allows any.
        verb: the first word of the step's summary.
    """
    spellings = _spellings(state, (name for name in labels.values() if name is not None))
    for typed, name in spellings.items():
        if create is not None and name not in state.index and typed not in create:
            raise Conflict(_no_class(typed))
    made = [name for name in dict.fromkeys(spellings.values()) if name not in state.index]
    spelt = {item: None if typed is None else spellings[typed] for item, typed in labels.items()}

    decisions = [_decision(state, item, name) for item, name in spelt.items()]
    rejections = _rejections(state, rejected, spelt, [*state.index, *made])
    if verb is None:
        unmoved = all(_label_of(state, item) == name for item, name in spelt.items())
        verb = "Confirm" if unmoved else "Put"
    summary = _summary(verb, decisions, rejections)
    return Step(summary, decisions, _new_clusters(state, made), rejections=rejections)


def as_spot_check(step: Step, predicted: Iterable[str]) -> Step:
    """Record beside each decision what had been predicted, so that it counts for the estimate."""
    # Repeating a correction with the rest of its page is no second look at it.
    decisions = [
        decision._replace(guess=guess, checked=False)
        for decision, guess in zip(step.decisions, predicted, strict=True)
    ]
    return replace(step, summary=f"Spot check of {_images(len(decisions))}", decisions=decisions)


def rename(state: State, label: str, name: str, merge: bool | None = None) -> Step:
    """Give a class another name. With the name of another class, this merges it into that one.

    Args:
        merge: refuse unless this is a merge (True), or unless it is not (False).
    """
    class_of(state, label)
    others = [other for other in state.index if other != label]
    name = class_name(name, others)
    merges = name in others
    if merge is True and not merges:
        raise Conflict(_no_class(name))
    if merge is False and merges:
        raise Conflict(f"There is a class {name!r} already. Merge the two, or choose another name.")
    summary = f"Merge {label} into {name}" if merges else f"Rename {label} to {name}"
    return Step(summary, names=dict.fromkeys(clusters_of(state, label), name))


def dissolve(state: State, label: str) -> Step:
    """Take a new class away, and with it the decisions for it. Its items go to the others."""
    own = class_of(state, label)
    if label in state.old_labels:
        raise UserError(
            f"{label} has training labels, so it cannot be dissolved. "
            "Merge it into another class, or move its images."
        )
    if (state.labels == own).all():
        raise UserError(f"{label} is the only class with images. Make another one first.")
    return Step(f"Dissolve {label}", names=dict.fromkeys(clusters_of(state, label)))


def split(state: State, label: str, answers: Sequence[NamedHalf]) -> Step:
    """Decide on the images shown of both halves. The rest of the class is predicted from those.

    The class goes if neither half keeps its name. If one does, the other half's decisions that
    were not shown are taken back, since they would hold their images in the class.
    """
    own = class_of(state, label)
    spellings = _spellings(state, (half.name for half in answers))
    first, second = (spellings[half.name] for half in answers)
    if first == second:
        raise UserError(f"Both halves are called {first}. Case and spacing do not count.")
    if not all(half.kept for half in answers):
        raise UserError("Each half needs at least one image that belongs in it.")
    stays = label in (first, second)
    if not stays and label in state.old_labels:
        raise UserError(f"{label} has training labels, so one half must keep that name.")

    labels: dict[int, str | None] = {item: half.name for half in answers for item in half.kept}
    if len(labels) < sum(len(set(half.kept)) for half in answers):
        raise UserError("An image is in both halves. Keep it in one.")
    rejected = [(item, half.name) for half in answers for item in half.rejected]
    if stays:
        leaving = answers[1] if first == label else answers[0]
        shown = [item for half in answers for item in (*half.kept, *half.rejected)]
        unseen = np.setdiff1d(_half_with(state, own, leaving.kept), shown)
        labels.update(dict.fromkeys(unseen[state.decided[unseen]].tolist()))

    step = decide(state, labels, rejected)
    dissolved = {} if stays else dict.fromkeys(clusters_of(state, label))
    summary = f"Split {label} into {first} and {second}"
    return replace(step, summary=summary, names={**step.names, **dissolved})


def keep_apart(state: State, label: str, other: str) -> Step:
    if class_of(state, label) == class_of(state, other):
        raise UserError(f"{label} is given twice. Name two classes.")
    return Step(f"Keep {label} and {other} apart", different=[(label, other)])


def dismiss(state: State, items: Sequence[int]) -> Step:
    """These items, which a candidate offered, are no new class."""
    digests = state.items.digests[list(items)].tolist()
    return Step(f"Dismiss a candidate of {_images(len(items))}", dismissed=[digests])


def class_of(state: State, label: str) -> int:
    if label not in state.index:
        raise UserError(_no_class(label))
    return state.index[label]


def clusters_of(state: State, label: str) -> list[int]:
    """The ids of all the clusters that were merged into a class."""
    return [id for id, name in state.names.items() if name == label]


def _half_with(state: State, own: int, items: Sequence[int]) -> np.ndarray:
    """All members of that half of a class which has most of `items`."""
    members = [half.members for half in halves(state, own)]
    return max(members, key=lambda half: int(np.isin(items, half).sum()))


def _spellings(state: State, typed_names: Iterable[str]) -> dict[str, str]:
    """Each name as it was typed -> as its class spells it. Two spellings make only one class."""
    known = dict.fromkeys(state.index)
    spellings = {}
    for typed in dict.fromkeys(typed_names):
        spellings[typed] = class_name(typed, known)
        known[spellings[typed]] = None
    return spellings


def _new_clusters(state: State, names: Sequence[str]) -> dict[int, str | None]:
    if not names:
        return {}
    first_id = max(first_free_id(state.results.run), max(state.names) + 1)
    return dict(enumerate(names, first_id))


def _decision(state: State, item: int, label: str | None) -> Decision:
    is_repeated = label in state.index and state.index[label] == state.known[item]
    return Decision(*_identity(state, item), label, checked=bool(is_repeated))


def _rejections(
    state: State, rejected: Rejected, labels: Labels, classes: Sequence[str]
) -> list[Rejection]:
    spellings = {typed: class_name(typed, classes) for typed in {typed for _, typed in rejected}}
    rejections = []
    for item, typed in rejected:
        name = spellings[typed]
        path = state.items.paths[item]
        if name not in classes:
            raise UserError(_no_class(typed))
        if labels.get(item) == name:
            raise UserError(f"{path!r} is both put in {name} and rejected for it. Keep one.")
        is_labelled = not state.items.in_pile[item] and item not in labels
        if is_labelled and _label_of(state, item) == name:
            raise UserError(
                f"{path!r} is a training label. Move it to its right class, or to junk."
            )
        rejections.append(Rejection(*_identity(state, item), name))
    return list(dict.fromkeys(rejections))


def _identity(state: State, item: int) -> tuple[int, int, str]:
    """What the log knows an item by: its row, digest and path."""
    items = state.items
    return int(items.rows[item]), int(items.digests[item]), items.paths[item]


def _label_of(state: State, item: int) -> str:
    return state.classes[state.labels[item]].label


def _summary(verb: str, decisions: Sequence[Decision], rejections: Sequence[Rejection]) -> str:
    labels = [decision.label for decision in decisions if decision.label is not None]
    parts = []
    if labels:
        parts.append(f"{verb} {_images(len(labels))} in {_classes(labels)}")
    if len(labels) < len(decisions):
        parts.append(f"take back the decisions on {_images(len(decisions) - len(labels))}")
    if rejections:
        images = _images(len({rejection.row for rejection in rejections}))
        parts.append(f"keep {images} out of {_classes(r.label for r in rejections)}")
    summary = ", and ".join(parts)
    return summary[:1].upper() + summary[1:]


def _classes(labels: Iterable[str]) -> str:
    distinct = set(labels)
    return distinct.pop() if len(distinct) == 1 else f"{len(distinct)} classes"


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"


def _no_class(label: str) -> str:
    return f"There is no class {label[:200]!r}. It may have been renamed, merged or undone."
