"""Routes that show the run."""

import re
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import Path as InPath
from fastapi import Query, Response

from newkind.core.errors import UserError
from newkind.features.vectors import Indices
from newkind.review import steps, views
from newkind.review.app import describe, replies, requests
from newkind.review.app.routes.router import new_router
from newkind.review.app.session import CurrentSession
from newkind.review.search import Filters
from newkind.runs import assignments, files
from newkind.runs.labels.state import State

MAX_SIDE = 8192
_UP_TO_1000_IDS = r"^[0-9]{1,12}(,[0-9]{1,12}){0,999}$"

router = new_router("Look")


@router.get("/state")
def state(session: CurrentSession) -> replies.Overview:
    """Where the review stands: its progress, classes and candidates."""
    return session.overview()


@router.get("/list")
def list_items(
    session: CurrentSession, query: Annotated[requests.ListQuery, Query()]
) -> replies.Ids:
    """The ids of the pile, or of a part of it, in order."""
    state = session.run.state
    if query.burst is not None:
        bursts = state.items.bursts
        frames = np.flatnonzero(bursts == bursts[session.item(query.burst)]).tolist()
        return replies.Ids(ids=sorted(frames, key=state.items.paths.__getitem__))

    items = _selected(state, query)
    if query.candidate is not None:
        candidates = session.words.candidates(state)
        if query.candidate > len(candidates):
            raise UserError(f"There are only {len(candidates)} candidates now.")
        members = candidates[query.candidate - 1].items
        items = members[np.isin(members, items)]
    elif query.like is not None:
        items = views.by_likeness(state, items, np.array([session.item(query.like)]))
    elif query.near is not None:
        core = views.core_of(state, steps.class_of(state, query.near))
        items = views.by_likeness(state, items, core)
    else:
        items = views.ordered(state, items, query.order)
    return replies.Ids(ids=items.tolist())


@router.get("/items", response_model_exclude_none=True)
def describe_items(
    session: CurrentSession,
    ids: Annotated[str, Query(description="Up to 1,000, with commas between them.")],
) -> replies.Images:
    """The path, class and runners-up of some items."""
    if not re.fullmatch(_UP_TO_1000_IDS, ids):
        raise UserError("ids: give 1 to 1,000 whole numbers, with commas between them.")
    items = [session.item(int(id)) for id in ids.split(",")]
    return replies.Images(images=describe.images(session.run.state, items))


@router.get("/images/{id}", response_class=Response, response_description="A JPEG.")
def picture(
    session: CurrentSession,
    id: Annotated[int, InPath(ge=0)],
    side: Annotated[int, Query(ge=16, le=MAX_SIDE)] = MAX_SIDE,
) -> Response:
    """An item's picture, no larger than `side` either way."""
    jpeg = session.pictures.jpeg(session.item(id), side)
    headers = {"Cache-Control": "private, max-age=86400"}
    return Response(jpeg, headers=headers, media_type="image/jpeg")


@router.get("/search", response_model_exclude_none=True)
def search(
    session: CurrentSession, query: Annotated[requests.SearchQuery, Query()]
) -> replies.Matches:
    """Find items by words, path, folder, capture date and the extra columns of their table."""
    state = session.run.state
    columns = dict(condition.split("=", 1) for condition in query.where)
    filters = Filters(query.folder, query.since, query.until, columns)
    words = session.words
    found = session.search.find(_selected(state, query), query.text, filters, words)
    ids = found.items.tolist()
    images = describe.images(state, ids[: query.count])
    return replies.Matches(images=images, ids=ids, by_words=found.by_words, note=words.note)


@router.get("/search/filters")
def search_filters(session: CurrentSession) -> replies.SearchFilters:
    """What a search of this run can be narrowed by."""
    return replies.SearchFilters(
        folders=session.search.folders,
        dated=session.search.has_dates,
        columns=session.search.column_values,
    )


@router.get("/map")
def map_of_the_pile(session: CurrentSession) -> replies.MapPlaces:
    """A place in the unit square for each item of the pile. Similar items lie together."""
    state = session.run.state
    pile = np.flatnonzero(state.items.in_pile)
    x, y = session.map_places.T.round(4).tolist()
    return replies.MapPlaces(
        ids=pile.tolist(),
        x=x,
        y=y,
        classes=state.labels[pile].tolist(),
        labels=[cluster.label for cluster in state.classes],
    )


@router.get("/assignments.csv", response_class=Response, response_description="A CSV file.")
def download_assignments(session: CurrentSession) -> Response:
    """This round's pile as it stands, in the columns of assignments.csv."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, files.ASSIGNMENTS)
        assignments.write_rows(file, session.run.assignments(this_round=True))
        table = file.read_bytes()
    headers = {"Content-Disposition": f'attachment; filename="{files.ASSIGNMENTS}"'}
    return Response(table, headers=headers, media_type="text/csv")


def _selected(state: State, selection: requests.PartOfPile) -> Indices:
    if selection.show == "earlier":
        chosen = state.items.in_pile & ~state.items.this_round
    else:
        chosen = views.shown(state, selection.show)
    if selection.label is not None:
        chosen = chosen & (state.labels == steps.class_of(state, selection.label))
    return np.flatnonzero(chosen)
