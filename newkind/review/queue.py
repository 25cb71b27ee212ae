"""What is most worth a person's look."""

from functools import cached_property
from typing import Literal

import numpy as np

from newkind.features.coverage import most_covering
from newkind.features.neighbours import Neighbours, knn
from newkind.features.vectors import Indices, Mask
from newkind.review.grow import grow_page
from newkind.runs.labels.items import Items
from newkind.runs.labels.space import Space
from newkind.runs.labels.state import State
from newkind.runs.names import is_unnamed

EXPLORING_SHARE = 0.6  # of a page
EXPLORING_UNTIL = 0.1  # of the pile is decided
EDGE_SHARE = 0.3  # of a page, at most
ASKED_OF_A_CLUSTER = 3  # typical members, unless fewer settle what it is
FEW_LABELS = 16  # up to this, a new class is asked about at its edge
REGION = 40  # neighbours that an item can speak for
PROBES = 6000  # items of the pile among which regions are sought
LANDMARKS = 4000  # labels that they are compared with

Reason = Literal["edge", "cluster", "unexplored", "close call"]


class Queue:
    def __init__(self, items: Items, space: Space) -> None:
        self._items = items
        self._points = space.points
        pile = np.flatnonzero(items.in_pile & items.this_round)
        # Digests are a shuffle that no decision, and no restart, can change.
        self._shuffled = pile[np.argsort(items.digests[pile], kind="stable")]
        self._probes = self._shuffled[:PROBES]

    def next(self, state: State, count: int) -> dict[int, Reason]:
        """Undecided items of this round, each with the reason for asking.

        The order is: the edges of new classes, unnamed clusters, regions that no label is near,
        and close calls. Two items of a burst come only when nothing else is left.
        """
        groups = state.answers.groups
        free = np.zeros(len(groups), bool)
        free[self._shuffled] = state.answers.of_group[self._shuffled] < 0
        page: dict[int, Reason] = {}

        def add(items: list[int], reason: Reason, until: int) -> None:
            for item in items:
                if len(page) < until and free[item]:
                    page[item] = reason
                    free[groups == groups[item]] = False

        add(self._at_new_edges(state, round(EDGE_SHARE * count)), "edge", until=count)
        exploring = len(page) + round(EXPLORING_SHARE * count)
        add(self._of_unnamed_clusters(state, free), "cluster", until=exploring)
        if state.decided[self._shuffled].sum() < EXPLORING_UNTIL * len(self._shuffled):
            add(self._unexplored(state, free, exploring - len(page)), "unexplored", until=exploring)

        by_margin = self._shuffled[np.argsort(state.fit.margins[self._shuffled], kind="stable")]
        first_choice = state.answers.one_each(by_margin[free[by_margin]])
        add(first_choice[:count].tolist(), "close call", until=count)
        rest = by_margin[(state.known[by_margin] < 0) & ~np.isin(by_margin, list(page))]
        return page | dict.fromkeys(rest[: count - len(page)].tolist(), "close call")

    def random(self, state: State, count: int) -> Indices:
        """Undecided items drawn with no regard to what they are predicted to be."""
        return self._shuffled[state.known[self._shuffled] < 0][:count]

    def _of_unnamed_clusters(self, state: State, free: Mask) -> list[int]:
        """The next most typical item of each unnamed cluster that is in doubt, largest first."""
        items = self._items
        chosen = []
        for members in sorted(items.members, key=len, reverse=True):
            prototype = int(items.nearest[members[0]])
            own = state.of_prototype[prototype]
            if prototype not in state.cluster_examples or not is_unnamed(state.classes[own]):
                continue
            typical = members[items.is_typical[members]]
            answered = state.answers.one_each(typical[state.known[typical] >= 0])
            if len(answered) < ASKED_OF_A_CLUSTER and own not in state.known[answered]:
                chosen += typical[free[typical]][:1].tolist()
        return chosen

    def _at_new_edges(self, state: State, count: int) -> list[int]:
        """The likeliest item outside each class that was made in review and has few labels.

        A class that starts from a candidate has only near neighbours as examples, so the
        classifier cannot know how far it reaches.
        """
        sizes = np.bincount(state.known[state.answers.examples], minlength=len(state.classes))
        is_young = (sizes > 1) & (sizes <= FEW_LABELS)
        is_young[state.of_prototype[state.of_prototype >= 0]] = False
        young = np.flatnonzero(is_young)
        edges = []
        for label in young[np.argsort(sizes[young], kind="stable")][:count].tolist():
            page = grow_page(state, label, 2)
            if not page.done:
                edges += page.items[state.labels[page.items] != label][:1].tolist()
        return edges

    def _unexplored(self, state: State, free: Mask, count: int) -> list[int]:
        """Those that bring the items that fit no class closer to a label."""
        probes = self._points[self._probes]
        examples = state.answers.examples
        landmarks = examples[np.argsort(~state.decided[examples], kind="stable")][:LANDMARKS]
        free = free[self._probes]
        misfit = 1 - state.fit.best_scores[self._probes].clip(0, 1)
        chosen = most_covering(
            probes,
            self._regions,
            covered=(probes @ self._points[landmarks].T).max(axis=1, initial=0),
            need=np.square(misfit) * free,
            free=free,
            groups=state.answers.groups[self._probes],
            count=count,
        )
        return self._probes[chosen].tolist()

    @cached_property
    def _regions(self) -> Neighbours:
        probes = self._points[self._probes]
        return knn(probes, probes, REGION)


def alike_classes(state: State) -> list[tuple[int, int]]:
    """Each new class with its most similar class, closest pair first. The first would be merged."""
    sizes = np.bincount(state.labels, minlength=len(state.classes))
    similarity = np.where(sizes > 0, state.centres @ state.centres.T, -np.inf)
    np.fill_diagonal(similarity, -np.inf)

    def permanence(at: int) -> tuple[bool, bool, int, int]:
        """An old class outlasts a new one, a named one an unnamed one, a large one a small one."""
        cluster = state.classes[at]
        return cluster.status == "old", not is_unnamed(cluster), sizes[at], at

    pairs: dict[tuple[int, int], float] = {}
    for own, cluster in enumerate(state.classes):
        if cluster.status == "old" or not sizes[own]:
            continue
        other = int(similarity[own].argmax())
        labels = frozenset((cluster.label, state.classes[other].label))
        if similarity[own, other] > 0 and labels not in state.standing.different:
            merged, kept = sorted((own, other), key=permanence)
            pairs[merged, kept] = similarity[own, other]
    return sorted(pairs, key=lambda pair: -pairs[pair])
