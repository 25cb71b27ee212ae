"""Ways to look at the pile: which items, in which order, and where on the map."""

from typing import Literal

import numpy as np

from newkind.core.errors import UserError
from newkind.features.neighbours import knn
from newkind.features.vectors import Floats, Indices, Mask
from newkind.runs.labels.items import Items
from newkind.runs.labels.space import Space
from newkind.runs.labels.state import State
from newkind.runs.report.layout import lay_out

LANDMARKS = 3000  # items that are laid out by force; the others settle among them

Show = Literal["all", "undecided", "decided", "labelled"]
Order = Literal["typical", "doubtful"]


def shown(state: State, show: Show) -> Mask:
    """All but `labelled` are parts of the pile."""
    pile = state.items.in_pile
    kinds = {"undecided": state.known < 0, "decided": pile & state.decided, "labelled": ~pile}
    return kinds.get(show, pile)


def ordered(state: State, items: Indices, order: Order) -> Indices:
    if order == "doubtful":
        return items[np.argsort(state.confidence[items], kind="stable")]
    return items[np.argsort(-state.typicality[items], kind="stable")]


def by_likeness(state: State, items: Indices, to: Indices) -> Indices:
    """`items`, the most like the mean of the items `to` first."""
    points = state.points
    likeness = (points @ points[to].mean(axis=0))[items]
    likeness[np.isin(items, to)] += 1  # ahead of the rest of their burst
    return items[np.argsort(-likeness, kind="stable")]


def core_of(state: State, label: int) -> Indices:
    """What a class grows from: the items that a person gave it, or else its predicted ones."""
    core = np.flatnonzero(state.known == label)
    if not len(core):
        core = np.flatnonzero(state.labels == label)
    if not len(core):
        raise UserError(f"{state.classes[label].label} has no images.")
    return core


def map_places(items: Items, space: Space) -> Floats:
    """[pile, 2] in the unit square."""
    pile = np.flatnonzero(items.in_pile)
    points = space.points[pile]
    landmarks = np.argsort(items.digests[pile], kind="stable")[:LANDMARKS]
    fixed = lay_out(points[landmarks])
    around, _ = knn(points, points[landmarks], 3)
    closest = fixed[around[:, 0]]
    # The mean of neighbours in two clusters would fall between them. The median does not.
    places = (closest + np.median(fixed[around], axis=1)) / 2
    apart = np.linalg.norm(places - closest, axis=1) > 0.02
    places[apart] = closest[apart]
    places += np.random.default_rng(0).normal(0, 0.003, places.shape)
    places[landmarks] = fixed
    return places.clip(0, 1)
