"""Routes that say what a person should look at next."""

import numpy as np

from newkind.review import steps, views
from newkind.review.app import describe, replies
from newkind.review.app.routes.router import Count, new_router
from newkind.review.app.session import CurrentSession
from newkind.review.grow import grow_page
from newkind.review.mistakes import likely_mistakes
from newkind.review.queue import alike_classes
from newkind.review.split import halves
from newkind.runs.labels.state import State

EXAMPLES = 16  # of each class of a pair

router = new_router("Ask")


@router.get("/next", response_model_exclude_none=True)
def queue(session: CurrentSession, count: Count = 10) -> replies.Images:
    """The undecided items that are most worth a look, each with its `reason`."""
    state = session.run.state
    reasons = session.queue.next(state, count)
    images = describe.images(state, reasons)
    for image in images:
        image.reason = reasons[image.id]
    return replies.Images(images=images)


@router.get("/sample", response_model_exclude_none=True)
def spot_check(session: CurrentSession, count: Count = 10) -> replies.Images:
    """Undecided items drawn at random. Answer all of them at once, with `sample` set."""
    state = session.run.state
    return replies.Images(images=describe.images(state, session.queue.random(state, count)))


@router.get("/mistakes", response_model_exclude_none=True)
def label_mistakes(session: CurrentSession, count: Count = 10) -> replies.Images:
    """Labels that are probably wrong, each with the `suggested` class."""
    state = session.run.state
    suspects = likely_mistakes(state)
    images = describe.images(state, list(suspects)[:count])
    for image in images:
        image.suggested = state.classes[suspects[image.id]].label
    return replies.Images(images=images)


@router.get("/grow", response_model_exclude_none=True)
def grow(session: CurrentSession, label: str, count: Count = 20) -> replies.GrowthPage:
    """The next items that may be in a class. Answer each with a `label` or a `not`."""
    state = session.run.state
    page = grow_page(state, steps.class_of(state, label), count)
    return replies.GrowthPage(images=describe.images(state, page.items), done=page.done)


@router.get("/pairs")
def similar_classes(session: CurrentSession, count: Count = 10) -> replies.Pairs:
    """Classes that may be one. Answer with /api/rename or /api/different."""
    state = session.run.state
    pairs = alike_classes(state)[:count]
    return replies.Pairs(pairs=[[_examples(state, index) for index in pair] for pair in pairs])


@router.get("/halves")
def halves_of_a_class(session: CurrentSession, label: str) -> replies.Halves:
    """How a class would split, the larger half first. Answer with /api/split."""
    state = session.run.state
    return replies.Halves(
        halves=[
            replies.HalfExamples(
                size=len(half.members),
                ids=half.shown.tolist(),
                decided=int(state.decided[np.setdiff1d(half.members, half.shown)].sum()),
            )
            for half in halves(state, steps.class_of(state, label))
        ]
    )


def _examples(state: State, index: int) -> replies.ClassExamples:
    """Items spread over the more typical half of a class."""
    members = views.ordered(state, np.flatnonzero(state.labels == index), "typical")
    stride = max(1, len(members) // (2 * EXAMPLES))
    ids = members[::stride][:EXAMPLES].tolist()
    return replies.ClassExamples(label=state.classes[index].label, ids=ids)
