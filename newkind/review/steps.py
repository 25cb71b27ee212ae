"""From what a person asks for to the step that records it. Nothing here changes anything."""

from collections.abc import Iterable, Mapping

import numpy as np

from newkind.core.card import unnamed_label
from newkind.core.errors import UserError
from newkind.runs.decisions import Decision, Step
from newkind.runs.history import first_free_id
from newkind.runs.labels.state import State
from newkind.runs.names import class_name


def decide(
    state: State, labels: Mapping[int, str | None], *, drawn: bool = False, verb: str = "Put"
) -> Step:
    """Give items these labels; None takes a decision back. `drawn`: they were drawn at random."""
    spellings: dict[str | None, str | None] = {None: None}
    known = list(state.index)
    for typed in dict.fromkeys(labels.values()):
        if typed is not None:
            spellings[typed] = name = class_name(typed, known)
            if name not in known:
                known.append(name)

    def decision(item: int, label: str | None) -> Decision:
        checked = label in state.index and state.index[label or ""] == state.said[item]
        guess = state.classes[state.labels[item]].label if drawn else None
        return _decision(state, item, label)._replace(checked=bool(checked), guess=guess)

    decisions = [decision(item, spellings[typed]) for item, typed in labels.items()]
    made = known[len(state.index) :]
    first = max(first_free_id(state.results.run), max(state.names) + 1) if made else 0
    if verb == "Put" and all(
        state.classes[state.labels[item]].label == spellings[typed]
        for item, typed in labels.items()
    ):
        verb = "Confirm"
    return Step(_summary(decisions, verb), decisions, dict(enumerate(made, first)))


def rename(state: State, label: str, name: str) -> Step:
    """Name a new class. The name of another class merges it into that one."""
    own = _new_class(state, label, "renamed or merged into another")
    name = class_name(name, [other for other in state.index if other != label])
    verb = f"Merge {label} into" if name in state.index and name != label else f"Rename {label} to"
    names = {id: name for id, current in state.names.items() if current == label}
    return Step(f"{verb} {name}", _relabelled(state, {own: name}), names)


def dissolve(state: State, label: str) -> Step:
    """Take a new class away, and with it the decisions for it. Its items go to the others."""
    own = _new_class(state, label, "dissolved")
    if (state.labels == own).all():
        raise UserError(f"{label} is the only class with images. Make another one first.")
    names = {id: None for id, current in state.names.items() if current == label}
    return Step(f"Dissolve {label}", _relabelled(state, {own: None}), names)


def keep_apart(state: State, a: str, b: str) -> Step:
    class_of(state, a), class_of(state, b)
    return Step(f"Keep {a} and {b} apart", different=[(a, b)])


def name_clusters(state: State, labels: Mapping[int, str]) -> Step:
    """What `newkind name` does. A class's decisions follow it, unless it only loses its name."""
    changed = {id: label for id, label in labels.items() if label != state.names[id]}
    after = state.names | changed
    following = {
        state.index[before]: label
        for id, label in changed.items()
        if (before := state.names[id])
        and before not in after.values()
        and label != unnamed_label(id)
    }
    orphaned = {state.classes[at].label for at in np.unique(state.said[state.decided])} - {
        *after.values(),
        *(state.classes[at].label for at in following),
    }
    first = max(first_free_id(state.results.run), max(state.names) + 1)
    names = changed | dict(enumerate(sorted(orphaned), first))
    return Step("Name clusters from a file", _relabelled(state, following), names)


def class_of(state: State, label: str) -> int:
    if label not in state.index:
        raise UserError(f"There is no class {label[:200]!r}. It may have been renamed or merged.")
    return state.index[label]


def _new_class(state: State, label: str, action: str) -> int:
    if label in state.old_labels:
        raise UserError(
            f"{label} is a class that the model was trained on, so it cannot be {action}. "
            "Move its images instead."
        )
    return class_of(state, label)


def _relabelled(state: State, labels: Mapping[int, str | None]) -> list[Decision]:
    items = np.flatnonzero(state.decided & np.isin(state.said, list(labels))).tolist()
    return [_decision(state, item, labels[state.said[item]]) for item in items]


def _decision(state: State, item: int, label: str | None) -> Decision:
    items = state.items
    row, digest = int(items.rows[item]), int(items.digests[item])
    return Decision(row, digest, items.paths[item], label, bool(state.checked[item]))


def _summary(decisions: Iterable[Decision], verb: str) -> str:
    labels = [decision.label for decision in decisions]
    images, classes = f"{len(labels):,} image{'s' * (len(labels) != 1)}", set(labels)
    if classes == {None}:
        return f"Take back the decisions on {images}"
    return f"{verb} {images} in {labels[0] if len(classes) == 1 else f'{len(classes)} classes'}"
