"""What is most worth a person's look."""

from functools import cached_property
from typing import Literal

import numpy as np

from newkind.features.neighbours import knn
from newkind.runs.labels.items import Items
from newkind.runs.labels.space import Space
from newkind.runs.labels.state import State
from newkind.runs.names import is_unnamed

EXPLORING_SHARE = 0.7  # of a page
EXPLORING_UNTIL = 0.1  # of the pile is decided
REGION = 40  # neighbours that an item can speak for
PROBES = 6000  # items of the pile among which regions are sought
LANDMARKS = 4000  # labels that they are compared with
DOUBT_SCALE = 0.25  # a margin at which an item counts 1/e as much towards its region
MIN_CLASS_FOR_MISTAKES = 4  # with fewer labels, leaving one out says little

Reason = Literal["cluster", "unexplored", "close call"]


class Queue:
    def __init__(self, items: Items, space: Space) -> None:
        self._items, self._points = items, space.points
        pile = np.flatnonzero(items.in_pile)
        # Digests are a shuffle that no decision, and no restart, can change.
        self._shuffled = pile[np.argsort(items.digests[pile], kind="stable")]
        self._probes = self._shuffled[:PROBES]

    def next(self, state: State, count: int) -> dict[int, Reason]:
        """Undecided items, best first: one for each unseen cluster or region, then close calls."""
        groups, page = self._items.groups, dict[int, Reason]()
        free = state.of_group < 0

        def add(item: int, reason: Reason) -> None:
            page[int(item)] = reason
            free[groups == groups[item]] = False

        exploring = round(EXPLORING_SHARE * count)
        for item in self._unseen_clusters(state)[:exploring]:
            add(item, "cluster")
        if state.decided.sum() < EXPLORING_UNTIL * len(self._shuffled):
            for item in self._unexplored(state, free, exploring - len(page)):
                add(item, "unexplored")

        order = np.argsort(state.fit.margins, kind="stable")
        order = order[state.said[order] < 0]
        first_of_burst = np.zeros(len(order), bool)
        first_of_burst[np.unique(groups[order], return_index=True)[1]] = True
        order = order[np.argsort(~(first_of_burst & free[order]), kind="stable")]
        rest = order[~np.isin(order, list(page))][: count - len(page)]
        return page | dict.fromkeys(rest.tolist(), "close call")

    def random(self, state: State, count: int) -> np.ndarray:
        """Undecided items drawn with no regard to what they are predicted to be."""
        return self._shuffled[state.said[self._shuffled] < 0][:count]

    def _unseen_clusters(self, state: State) -> list[int]:
        """The most typical item of each unnamed cluster that nobody has judged, largest first."""
        items = self._items
        return [
            int(members[0])
            for members in sorted(items.members, key=len, reverse=True)
            if (own := state.of_prototype[items.nearest[members[0]]]) >= 0
            and is_unnamed(state.classes[own])
            and (state.of_group[members[items.is_typical[members]]] < 0).all()
        ]

    def _unexplored(self, state: State, free: np.ndarray, count: int) -> list[int]:
        """Greedy facility location: whoever brings the most doubtful items closer to a label."""
        probes, (neighbours, similarities) = self._points[self._probes], self._regions
        labelled = state.examples[np.argsort(~state.decided[state.examples], kind="stable")]
        covered = (probes @ self._points[labelled[:LANDMARKS]].T).max(axis=1, initial=0)
        free, groups = free[self._probes], self._items.groups[self._probes]
        doubt = np.exp(-state.fit.margins[self._probes] / DOUBT_SCALE) * free
        chosen: list[int] = []
        while len(chosen) < count and free.any():
            gains = np.maximum(similarities - covered[neighbours], 0) * doubt[neighbours]
            best = np.where(free, gains.sum(axis=1), -1).argmax()
            chosen.append(int(self._probes[best]))
            covered = np.maximum(covered, probes @ probes[best])
            free &= groups != groups[best]
        return chosen

    @cached_property
    def _regions(self) -> tuple[np.ndarray, np.ndarray]:
        return knn(self._points[self._probes], self._points[self._probes], REGION)


def likely_mistakes(state: State) -> dict[int, int]:
    """Item -> the class that all other labels suggest for it, where that is not its own."""
    examples = state.examples
    own, suggested = state.said[examples], state.fit.held_out[: len(examples)]
    enough = np.bincount(own, minlength=len(state.classes))[own] >= MIN_CLASS_FOR_MISTAKES
    suspects = np.flatnonzero((suggested != own) & enough & ~state.checked[examples])
    suspects = suspects[np.argsort(-state.fit.doubt[suspects], kind="stable")]
    return dict(zip(examples[suspects].tolist(), suggested[suspects].tolist(), strict=True))


def alike_classes(state: State) -> list[tuple[int, int]]:
    """Each new class with its most similar class, closest pair first. The first would be merged."""
    sizes = np.bincount(state.labels, minlength=len(state.classes))
    similarity = np.where(sizes > 0, state.centres @ state.centres.T, -np.inf)
    np.fill_diagonal(similarity, -np.inf)

    def permanence(at: int) -> tuple[bool, bool, int]:
        return state.classes[at].status == "old", not is_unnamed(state.classes[at]), sizes[at]

    pairs: dict[tuple[int, int], float] = {}
    for a, cluster in enumerate(state.classes):
        b = int(similarity[a].argmax())
        answered = frozenset((cluster.label, state.classes[b].label)) in state.standing.different
        if cluster.status == "new" and sizes[a] and similarity[a, b] > 0 and not answered:
            first, second = sorted((a, b), key=lambda at: (permanence(at), at))
            pairs[first, second] = similarity[a, b]
    return sorted(pairs, key=lambda pair: -pairs[pair])
