"""Routes that take a step, or take one back."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated

import numpy as np
from fastapi import Body

from newkind.core.errors import UserError
from newkind.review import steps
from newkind.review.app import describe, replies, requests
from newkind.review.app.routes.router import Count, new_router
from newkind.review.app.session import CurrentSession, ReviewSession
from newkind.runs.decisions import JUNK, Step
from newkind.runs.labels.state import State
from newkind.runs.names import is_unnamed
from newkind.runs.run import Change, Conflict

router = new_router("Decide")


@router.post("/decisions")
def decide(session: CurrentSession, body: requests.Decisions) -> replies.StepOutcome:
    """Put items in classes, or keep them out of classes. A new label makes a class."""
    answers = [(_item_of(session, answer), answer) for answer in body.decisions]
    labels = _labels(session, answers)
    rejected = [(item, answer.rejected) for item, answer in answers if answer.rejected is not None]

    def make(state: State) -> Step:
        if body.sample:
            return _spot_check(session, state, answers, body)
        if not body.keep_decided:
            return steps.decide(state, labels, rejected, create=body.create)
        open_labels = {item: label for item, label in labels.items() if state.known[item] < 0}
        open_rejected = [(item, label) for item, label in rejected if state.known[item] < 0]
        if not open_labels and not open_rejected:
            raise Conflict("All of these images have been decided in the meantime.")
        return steps.decide(state, open_labels, open_rejected, create=body.create)

    change = session.run.take(make)
    labelled = [item for item, label in labels.items() if label is not None]
    if body.keep_decided:
        labelled = [item for item in labelled if change.before.known[item] < 0]
    outcome = describe.outcome(change)
    outcome.labels = _classes_of(change.after, labelled)
    outcome.question = _naming_question(change, labelled, outcome.labels)
    return outcome


@router.post("/split")
def split(session: CurrentSession, body: requests.Split) -> replies.StepOutcome:
    """Divide a class in two, from the images that /api/halves gave."""
    halves = [
        steps.NamedHalf(
            half.name,
            kept=[session.item(id) for id in half.ids],
            rejected=[session.item(id) for id in half.rejected],
        )
        for half in body.halves
    ]
    change = session.run.take(lambda state: steps.split(state, body.label, halves))
    outcome = describe.outcome(change)
    outcome.labels = _classes_of(change.after, [half.kept[0] for half in halves])
    return outcome


@router.post("/rename")
def rename(session: CurrentSession, body: requests.Rename) -> replies.StepOutcome:
    """Rename a class. The name of another class merges it into that one."""
    return _take(session, lambda state: steps.rename(state, body.label, body.name, body.merge))


@router.post("/dissolve")
def dissolve(session: CurrentSession, body: requests.OneClass) -> replies.StepOutcome:
    """Take a new class away, with the decisions for it."""
    return _take(session, lambda state: steps.dissolve(state, body.label))


@router.post("/different")
def keep_apart(session: CurrentSession, body: requests.TwoClasses) -> replies.StepOutcome:
    """Say that two classes are not the same, so that /api/pairs stops asking."""
    return _take(session, lambda state: steps.keep_apart(state, body.label, body.other))


@router.post("/dismiss")
def dismiss(session: CurrentSession, body: requests.Dismissal) -> replies.StepOutcome:
    """Say that a candidate is no new class."""
    items = [session.item(id) for id in body.ids]
    return _take(session, lambda state: steps.dismiss(state, items))


@router.get("/history")
def history(session: CurrentSession, count: Count = 100) -> replies.History:
    """The steps of all tabs and scripts."""
    return replies.History(
        steps=[
            replies.HistoryStep(
                step=entry.id,
                time=datetime.fromisoformat(entry.time).replace(tzinfo=UTC),
                summary=entry.summary,
                reverted=entry.reverted,
                revertible=entry.revertible,
            )
            for entry in session.run.history()[:count]
        ]
    )


@router.post("/revert")
def revert(session: CurrentSession, body: requests.Revert) -> replies.StepOutcome:
    """Cancel any one step, and keep all later ones. This is a step, which can be reverted too."""
    return describe.outcome(session.run.revert(body.step))


@router.post("/undo")
def undo(
    session: CurrentSession, body: Annotated[requests.Undo, Body(default_factory=requests.Undo)]
) -> replies.StepOutcome:
    """Take back the last step, whoever took it."""
    return describe.outcome(session.run.undo(body.step), recorded=False)


@router.post("/redo")
def redo(session: CurrentSession) -> replies.StepOutcome:
    """Take again the step that was last undone."""
    return describe.outcome(session.run.redo(), recorded=False)


Answers = Sequence[tuple[int, requests.ItemAnswer]]  # each with its item


def _take(session: ReviewSession, make: Callable[[State], Step]) -> replies.StepOutcome:
    return describe.outcome(session.run.take(make))


def _item_of(session: ReviewSession, answer: requests.ItemAnswer) -> int:
    if answer.id is not None:
        return session.item(answer.id)
    return session.run.items.find(answer.path or "", answer.box)


def _labels(session: ReviewSession, answers: Answers) -> dict[int, str | None]:
    labels: dict[int, str | None] = {}
    for item, answer in answers:
        if answer.rejected is None and labels.setdefault(item, answer.label) != answer.label:
            raise UserError(f"{session.run.items.paths[item]!r} is given two labels. Keep one.")
    return labels


def _spot_check(
    session: ReviewSession, state: State, answers: Answers, body: requests.Decisions
) -> Step:
    """Only a whole page counts: leaving images out would bias the estimate.

    Its corrections may have been saved already. They then say what was `predicted` before.
    """
    page = dict(answers)
    if any(answer.label is None for answer in page.values()):
        raise UserError("In a spot check, every image needs a label.")
    undecided = {item for item in page if state.known[item] < 0}
    is_whole = undecided == set(session.queue.random(state, len(undecided)).tolist())
    if not is_whole or any(page[item].predicted is None for item in page.keys() - undecided):
        raise Conflict("A spot check must answer a whole, current page of /api/sample.")

    now = {item: state.classes[state.labels[item]].label for item in page}
    labels = {
        item: now[item] if body.keep_decided and item not in undecided else answer.label
        for item, answer in page.items()
    }
    predicted = [answer.predicted or now[item] for item, answer in page.items()]
    return steps.as_spot_check(steps.decide(state, labels, create=body.create), predicted)


def _classes_of(state: State, items: Sequence[int]) -> list[str]:
    return list(dict.fromkeys(state.classes[state.labels[item]].label for item in items))


def _naming_question(
    change: Change, items: Sequence[int], labels: Sequence[str]
) -> replies.NamingQuestion | None:
    """Asked if a new class was made mostly from one unnamed cluster, which still has items."""
    before, after = change.before, change.after
    if len(labels) != 1 or labels[0] == JUNK or labels[0] in before.index:
        return None
    counts = np.bincount(before.labels[list(items)])
    source = before.classes[int(counts.argmax())]
    if not is_unnamed(source) or counts.max() <= len(items) / 2:
        return None
    size = int((after.labels == after.index[source.label]).sum())
    return replies.NamingQuestion(cluster=source.label, size=size, name=labels[0]) if size else None
