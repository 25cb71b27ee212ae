"""Split: a class as two halves, each with a sample for a person to check and name."""

from typing import NamedTuple

import numpy as np

from newkind.core.errors import UserError
from newkind.features.kmeans import kmeans
from newkind.features.self_training import thinned
from newkind.features.vectors import Indices, unit
from newkind.runs.labels.state import State

FITTED_ON = 5000  # items


class Half(NamedTuple):
    members: Indices  # the most typical first
    shown: Indices  # one of a burst, spread over all but the quarter nearest to the other half


def halves(state: State, label: int, count: int = 16) -> list[Half]:
    """The class's items in the pile, divided by 2-means. The larger half is first."""
    items = np.flatnonzero((state.labels == label) & state.items.in_pile)
    points = state.points[items]
    if len(items) < 2 or not np.ptp(points, axis=0).any():
        raise UserError(f"{state.classes[label].label} has too few different images to split.")
    sample = points[thinned(np.arange(len(items)), FITTED_ON)]
    first, second = kmeans(unit(sample), 2, seed=0).centres
    lead = points @ (first - second)
    in_first = lead > 0
    if in_first.all() or not in_first.any():
        raise UserError(f"The images of {state.classes[label].label} are too alike to split.")

    result = []
    for side in (in_first, ~in_first):
        members = items[side][np.argsort(-np.abs(lead[side]), kind="stable")]
        distinct = state.answers.one_each(members)
        clear = distinct[: max(count, len(distinct) - len(distinct) // 4)]
        places = np.linspace(0, len(clear) - 1, min(count, len(clear))).round().astype(int)
        result.append(Half(members, clear[places]))
    return sorted(result, key=lambda half: -len(half.members))
