"""Grow: pages of items at a class's edge, until the answers show where it ends."""

from typing import NamedTuple

import numpy as np

from newkind.features.edge import Edge, likeness, open_edge
from newkind.features.vectors import Floats, Indices
from newkind.review.views import core_of
from newkind.runs.labels.state import State


class GrowPage(NamedTuple):
    items: Indices  # the most like the class first
    done: bool  # the edge is found. `items` are then for a person who wants to go on


def grow_page(state: State, label: int, count: int = 20) -> GrowPage:
    """The class's least likely members, and the likeliest items outside it.

    The page follows from the decisions and rejections alone. It has one item of a burst.
    """
    scores = likeness(state.points, state.answers.one_each(core_of(state, label)))
    sides = _sides(state, label, scores)

    answers = state.answers
    judged = np.union1d(np.flatnonzero(state.decided), answers.rejected_items(label))
    judged = answers.one_each(judged)
    unsettled = open_edge(scores, sides, judged, answers.of_group[judged] == label)
    done = not len(unsettled.inside) and not len(unsettled.outside)

    inside, outside = sides if done else unsettled
    from_inside = min(len(inside), max(count // 2, count - len(outside)))
    page = np.concatenate([inside[:from_inside], outside[: count - from_inside]])
    return GrowPage(page[np.argsort(-scores[page], kind="stable")], done)


def _sides(state: State, label: int, scores: Floats) -> Edge:
    items = state.answers.unlabelled
    items = np.setdiff1d(items[state.items.in_pile[items]], state.answers.rejected_items(label))
    items = items[np.argsort(scores[items], kind="stable")]
    predicted = state.labels[items] == label
    return Edge(inside=items[predicted], outside=items[~predicted][::-1])
