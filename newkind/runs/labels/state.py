"""The whole pile after some step: what a person said, and what follows for the rest."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from newkind.core.answers import rank
from newkind.core.card import Cluster, ModelCard, unnamed_label
from newkind.features.vectors import sums, unit
from newkind.runs.decisions import JUNK, Standing
from newkind.runs.labels.classifier import RANKS, Fit, Ranking, fit
from newkind.runs.labels.items import Items
from newkind.runs.labels.space import Space
from newkind.runs.names import is_unnamed
from newkind.runs.results import Results

STAND_INS = 16  # typical members that speak for a cluster with no labels, until as many are decided
OVERRULING = 3  # typical members moved to another class, at which an unnamed cluster follows them


class State:
    """Never changes, so any thread may read it. A class is an index into `classes`.

    Attributes:
        names: every cluster's label, those made in review too; None once it is dissolved.
        classes: the first cluster of each label.
        said: [N] the class that a person gave, in review or before training; otherwise -1.
        decided: [N] whether that was in review.
    """

    def __init__(
        self,
        results: Results,
        card: ModelCard,
        items: Items,
        space: Callable[[], Space],
        standing: Standing,
    ) -> None:
        self.results, self.items, self._space, self.standing = results, items, space, standing
        self._card = card = card.without_head()
        self.names = standing.names_over(card.clusters)
        self.old_labels = {self.names[c.id] for c in results.summary.clusters if c.status == "old"}
        first = {label: id for id, label in reversed(self.names.items()) if label is not None}
        self.classes = [self.cluster(id, label) for label, id in sorted(first.items())]
        self.index = {cluster.label: at for at, cluster in enumerate(self.classes)}
        self.of_prototype = np.array(
            [self.index.get(self.names[c.id] or "", -1) for c in card.clusters]
        )

        self.said = np.where(items.in_pile, -1, self.of_prototype[items.given])
        self.decided, self.checked = np.zeros((2, len(items)), bool)
        decisions = standing.decisions
        at = items.recognise([d.row for d in decisions], [d.digest for d in decisions])
        here = at >= 0
        self.said[at[here]] = np.array([self.index[d.label or ""] for d in decisions], int)[here]
        self.checked[at[here]] = np.array([d.checked for d in decisions], bool)[here]
        self.decided[at[here]] = True
        self.refitted = standing.teaches or bool((self.of_prototype < 0).any())

    @property
    def space(self) -> Space:
        return self._space()

    def cluster(self, id: int, label: str) -> Cluster:
        return Cluster(id=id, label=label, status="old" if label in self.old_labels else "new")

    @cached_property
    def graph_clusters(self) -> tuple[Cluster, ...]:
        """One a prototype."""
        ids = [cluster.id for cluster in self._card.clusters]
        return tuple(self.cluster(id, self.names[id] or unnamed_label(id)) for id in ids)

    @cached_property
    def ranking(self) -> Ranking:
        """The trained model's until there is something to learn from, and the refit's after."""
        if not self.refitted:
            return self._trained
        ranked, probabilities = self.fit.classes.copy(), self.fit.probabilities.copy()
        # A burst follows its decided frame, whatever the classifier makes of it.
        wrong = np.flatnonzero((self.of_group >= 0) & (ranked[:, 0] != self.of_group))
        label = self.of_group[wrong]
        third = np.where(ranked[wrong, 1] == label, ranked[wrong, 2], ranked[wrong, 1])
        ranked[wrong] = np.stack([label, ranked[wrong, 0], third], axis=1)
        probabilities[wrong] = [0.5, 0.5, 0]
        return Ranking(ranked, probabilities)

    @cached_property
    def labels(self) -> np.ndarray:
        """[N] each item's class."""
        return np.where(self.said >= 0, self.said, self.ranking.classes[:, 0])

    @cached_property
    def confidence(self) -> np.ndarray:
        return np.where(self.said >= 0, 1, self.ranking.probabilities[:, 0])

    @cached_property
    def of_group(self) -> np.ndarray:
        """[N] what a person said of any frame of the item's burst, or -1."""
        groups, spoken = self.items.groups, np.flatnonzero(self.said >= 0)
        labels = np.full(groups.max() + 1, -1)
        labels[groups[spoken]] = self.said[spoken]
        return labels[groups]

    @cached_property
    def examples(self) -> np.ndarray:
        """The items whose class a person gave, a burst counting once."""
        spoken = np.flatnonzero(self.said >= 0)
        pairs = self.items.groups[spoken] * len(self.classes) + self.said[spoken]
        return spoken[np.unique(pairs, return_index=True)[1]]

    @cached_property
    def fit(self) -> Fit:
        """Its first examples are `examples`."""
        examples, labels = [self.examples], [self.said[self.examples]]
        for members in self.items.members:
            label, count = self._standing_in(members)
            free = members[self.of_group[members] < 0]
            firsts = np.sort(np.unique(self.items.groups[free], return_index=True)[1])
            examples.append(free[firsts[:count]])
            labels.append(np.full(len(examples[-1]), label))
        # Training has shaped the embeddings to fit its own labels, which would look too easy.
        unseen = np.flatnonzero((self.decided | self.items.held_out)[self.examples])
        return fit(self.space.points, np.concatenate(examples), np.concatenate(labels), unseen)

    @cached_property
    def centres(self) -> np.ndarray:
        """[K, d] each class's direction."""
        return unit(sums(self.space.points, self.labels, len(self.classes)))

    @cached_property
    def typicality(self) -> np.ndarray:
        """[N] the cosine to the centre of the item's class."""
        return np.einsum("nd,nd->n", self.space.points, self.centres[self.labels])

    def _standing_in(self, members: np.ndarray) -> tuple[int, int]:
        """The class for which a cluster's most typical members are examples, and how many are."""
        prototype = self.items.nearest[members[0]]
        own = int(self.of_prototype[prototype])
        if own < 0 or prototype in self.items.labelled_prototypes:
            return own, 0
        examples = self.examples[self.items.nearest[self.examples] == prototype]
        confirmed = int((self.said[examples] == own).sum())
        moved = self.said[examples[self.items.is_typical[examples]]]
        moved = moved[moved != own]
        count = max(0, STAND_INS - confirmed - len(moved))
        if is_unnamed(self.classes[own]) and len(moved) and not confirmed:
            heir = int(np.bincount(moved).argmax())
            # To put a typical member in a class that no cluster stands for is to name the cluster.
            names_it = heir not in self.of_prototype and self.classes[heir].label != JUNK
            if names_it or len(moved) >= OVERRULING:
                return heir, count
        return own, count

    @cached_property
    def _trained(self) -> Ranking:
        """The trained model's ranking."""
        card = self._card.model_copy(update={"clusters": self.graph_clusters})
        parts = [
            rank(card, block.pooled, block.pooled @ self.results.prototypes.T, RANKS)
            for block in self.results.blocks(earlier=True)
        ]
        best, probabilities = map(np.concatenate, zip(*parts, strict=True))
        classes = np.array([self.index[c.label] for c in card.clusters])
        missing = [(0, 0), (0, RANKS - best.shape[1])]
        ranked = np.pad(classes[best], missing, "edge")
        return Ranking(ranked, np.pad(probabilities, missing))
