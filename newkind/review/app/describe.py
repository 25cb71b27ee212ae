"""From the state of a review to the replies that describe it."""

from collections.abc import Iterable

import numpy as np

from newkind.core.boxes import split_name
from newkind.review import steps
from newkind.review.app import replies
from newkind.review.estimate import estimate
from newkind.review.words import Words
from newkind.runs.labels.state import State
from newkind.runs.names import is_unnamed
from newkind.runs.run import Change


def images(state: State, ids: Iterable[int]) -> list[replies.ItemDetails]:
    return [_image(state, id) for id in ids]


def classes(state: State, words: Words) -> list[replies.ClassSummary]:
    """All but the unnamed clusters that have no item left."""

    def count(items: np.ndarray) -> np.ndarray:
        return np.bincount(state.labels[items], minlength=len(state.classes))

    pile = state.items.in_pile
    sizes = count(pile)
    decided = count(pile & state.decided)
    labelled = count(~pile)
    typical_last = np.argsort(state.typicality)
    covers = dict(zip(state.labels[typical_last].tolist(), typical_last.tolist(), strict=True))
    suggestions = words.class_suggestions(state)
    return [
        replies.ClassSummary(
            label=cluster.label,
            cluster=cluster.id,
            clusters=steps.clusters_of(state, cluster.label),
            status=cluster.status,
            unnamed=is_unnamed(cluster),
            size=int(sizes[index]),
            decided=int(decided[index]),
            labelled=int(labelled[index]),
            cover=covers.get(index),
            suggestions=suggestions.get(index, []),
        )
        for index, cluster in enumerate(state.classes)
        if index in covers or not is_unnamed(cluster)
    ]


def candidates(state: State, words: Words) -> list[replies.Candidate]:
    return [
        replies.Candidate(
            ids=items.tolist(),
            decided=int(state.decided[items].sum()),
            suggestions=suggestions,
            expected=expected,
        )
        for items, suggestions, expected in words.candidates(state)
    ]


def accuracy(state: State) -> replies.SpotCheckEstimate | None:
    measured = estimate(state.standing.sample)
    if measured is None:
        return None
    return replies.SpotCheckEstimate(**measured._asdict(), since=state.standing.since_sample)


def outcome(change: Change, *, recorded: bool = True) -> replies.StepOutcome:
    return replies.StepOutcome(
        summary=change.summary,
        step=change.step,
        recorded=recorded,
        changed=_changed_predictions(change.before, change.after),
        labels=[],
        question=None,
    )


def _changed_predictions(before: State, after: State) -> int:
    """An item that only follows its class through a rename or a merge has not changed."""
    names_before = [before.names.get(cluster.id) for cluster in after.classes]
    names_after = [after.names.get(cluster.id) for cluster in before.classes]
    became = np.array([after.index.get(name or "", -1) for name in names_after])
    came_from = np.array([before.index.get(name or "", -1) for name in names_before])
    followed = (became[before.labels] == after.labels) | (came_from[after.labels] == before.labels)
    predicted = (before.known < 0) & (after.known < 0)
    return int((predicted & ~followed).sum())


def _image(state: State, id: int) -> replies.ItemDetails:
    start, stop = state.rejected.indptr[id : id + 2]
    rejected = [state.classes[index].label for index in state.rejected.indices[start:stop]]
    path, box = split_name(state.items.paths[id])
    ranked = zip(state.ranking.classes[id], state.ranking.probabilities[id], strict=True)
    alternatives = [
        replies.RunnerUp(label=state.classes[index].label, confidence=round(float(share), 4))
        for index, share in ranked
        if index != state.labels[id] and share > 0
    ]
    return replies.ItemDetails(
        id=int(id),
        path=path,
        **(box._asdict() if box else {}),
        label=state.classes[state.labels[id]].label,
        confidence=round(float(state.confidence[id]), 4),
        source="person" if state.known[id] >= 0 else "model",
        labelled=not state.items.in_pile[id],
        checked=bool(state.checked[id]),
        round=int(state.items.rounds[id]),
        rejected=rejected,
        alternatives=alternatives,
    )
