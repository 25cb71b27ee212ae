"""The candidates for new classes, as the review stands now."""

import math
from functools import lru_cache

import numpy as np

from newkind.features.live_candidates import (
    Neighbourhoods,
    find_neighbourhoods,
    rank_neighbourhoods,
)
from newkind.features.self_training import thinned
from newkind.features.vectors import Indices, Mask, Points
from newkind.runs.labels.items import Items
from newkind.runs.labels.space import Space
from newkind.runs.labels.state import State

IMAGES = 6  # in a candidate, or about as many if it is made of bursts
SEARCHED = 10_000  # groups of the pile, at most
EXAMPLES = 2000  # at most, that they are compared with


@lru_cache(1)
def live_candidates(state: State, count: int = 30) -> list[Indices]:
    """The likeliest new class first, each with its most typical item first.

    No candidate has an item that is decided, dismissed, or in the core of a cluster.
    """
    seeds, neighbourhoods = _neighbourhoods(state.items, state.space)
    if neighbourhoods is None:
        return []
    groups = state.items.groups
    dismissed = dismissed_items(state)
    taken = (state.known >= 0) | state.set_aside | _in_a_clusters_core(state)
    for items in dismissed:
        taken[items] = True

    chosen = rank_neighbourhoods(
        neighbourhoods,
        examples=state.points[_examples(state)],
        claims=state.fit.support(state.points[seeds]).max(axis=1),
        dismissed=_centres(state.points, dismissed),
        free=~np.isin(groups[seeds], groups[taken]),
        count=count,
    )
    return [_frames(state.items, seeds[members]) for members in chosen]


@lru_cache(1)
def _neighbourhoods(items: Items, space: Space) -> tuple[Indices, Neighbourhoods | None]:
    """One item of each group of the pile, and their neighbourhoods if there are two or more."""
    pile = np.flatnonzero(items.in_pile)
    seeds = pile[np.unique(items.groups[pile], return_index=True)[1]]
    if len(seeds) < 2:
        return seeds, None
    size = max(2, round(IMAGES * len(seeds) / len(pile)))
    seeds = seeds[np.argsort(items.digests[seeds], kind="stable")[:SEARCHED]]
    return seeds, find_neighbourhoods(space.points[seeds], min(size, len(seeds)))


def _frames(items: Items, seeds: Indices) -> Indices:
    """As many items of each seed's group as make up a candidate."""
    each = math.ceil(IMAGES / len(seeds))
    same_group = (np.flatnonzero(items.groups == items.groups[seed]) for seed in seeds)
    return np.concatenate([frames[items.in_pile[frames]][:each] for frames in same_group])


def _examples(state: State) -> Indices:
    """Taken from the classes in turn, so that a small class keeps all of its own."""
    examples, labels = state.evidence.examples, state.evidence.labels
    limit = max(10, EXAMPLES // len(state.classes))
    parts = [thinned(examples[labels == label], limit) for label in np.unique(labels)]
    return np.concatenate([examples[:0], *parts])


def _in_a_clusters_core(state: State) -> Mask:
    """[N] the more typical half of each cluster that is still predicted as that cluster."""
    core = np.zeros(len(state.items), bool)
    for members in state.items.members:
        prototype = int(state.items.nearest[members[0]])
        if prototype in state.cluster_examples:
            half = members[: (len(members) + 1) // 2]
            core[half] = state.labels[half] == state.of_prototype[prototype]
    return core


def dismissed_items(state: State) -> list[Indices]:
    """The items of each candidate that was dismissed."""
    digests = state.items.digests
    order = np.argsort(digests)
    candidates = []
    for dismissed in state.standing.dismissed:
        wanted = np.fromiter(dismissed, np.uint64)
        found = order[np.searchsorted(digests, wanted, sorter=order) % len(digests)]
        if (digests[found] == wanted).any():
            candidates.append(found[digests[found] == wanted])
    return candidates


def _centres(points: Points, candidates: list[Indices]) -> Points:
    centres = [points[items].mean(axis=0) for items in candidates]
    return np.array(centres, np.float32).reshape(len(candidates), points.shape[1])
