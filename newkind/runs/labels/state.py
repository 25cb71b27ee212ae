"""The whole pile after some step: what a person decided, and what follows for the rest."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from newkind.core.answers import rank
from newkind.core.card import Cluster, ModelCard, unnamed_label
from newkind.features.self_training import RANKS, Fit, Ranking, TrainingExamples, fit_classifier
from newkind.features.vectors import Floats, Indices, Labels, Points, sums, unit
from newkind.runs.decisions import Standing, class_ids
from newkind.runs.labels.answers import Answers
from newkind.runs.labels.items import Items
from newkind.runs.labels.pseudo_labels import cluster_examples
from newkind.runs.labels.space import Space
from newkind.runs.results import Results


class State:
    """Never changes, so any thread may read it. A class is an index into `classes`.

    Attributes:
        names: every cluster's label, those made in review too; None once it is dissolved.
        classes: the first cluster of each label.
        of_prototype: the class of each of the trained model's prototypes; -1 once dissolved.
        known: [N] the class that a person gave, in review or before training; otherwise -1.
        decided: [N] whether that was in review.
        checked: [N] whether a person gave that class twice.
        rejected: [N, K] sparse booleans: a person said that the item is not of the class.
        set_aside: [N] whether the item is in the test set, which nothing is learnt from.
        refitted: whether review's classifier has taken over from the trained model.
    """

    def __init__(
        self,
        results: Results,
        card: ModelCard,
        items: Items,
        space: Callable[[], Space],
        standing: Standing,
    ) -> None:
        self.results = results
        self.items = items
        self.standing = standing
        self._space = space
        self._card = card.without_head()

        self.names = standing.names_over(self._card.clusters)
        self.old_labels = {self.names[c.id] for c in results.summary.clusters if c.status == "old"}
        by_id = sorted(class_ids(self.names).items(), key=lambda entry: entry[1])
        self.classes = [self.cluster(id, label) for label, id in by_id]
        self.index = {cluster.label: at for at, cluster in enumerate(self.classes)}
        prototype_labels = [self.names[cluster.id] or "" for cluster in self._card.clusters]
        self.of_prototype = np.array([self.index.get(label, -1) for label in prototype_labels])

        self._read_decisions()
        self._read_rejections()
        self.set_aside = np.isin(items.digests, np.fromiter(standing.set_aside, np.uint64))
        self.refitted = standing.teaches or bool((self.of_prototype < 0).any())

    @property
    def space(self) -> Space:
        return self._space()

    def cluster(self, id: int, label: str) -> Cluster:
        return Cluster(id=id, label=label, status="old" if label in self.old_labels else "new")

    @cached_property
    def graph_clusters(self) -> tuple[Cluster, ...]:
        """One for each prototype."""
        ids = [cluster.id for cluster in self._card.clusters]
        return tuple(self.cluster(id, self.names[id] or unnamed_label(id)) for id in ids)

    # Each item's class.

    @cached_property
    def labels(self) -> Labels:
        """[N] a person's label, or else the prediction."""
        return np.where(self.known >= 0, self.known, self.ranking.classes[:, 0])

    @cached_property
    def confidence(self) -> Floats:
        return np.where(self.known >= 0, 1, self.ranking.probabilities[:, 0])

    @cached_property
    def ranking(self) -> Ranking:
        """The trained model's until there is something to learn from, and the refit's after."""
        if self.refitted:
            return _following(self._allowing_for_missed_classes(), self.answers.of_group)
        return self._trained_ranking()

    # What the classifier learns from.

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.items.groups, self.known, self.rejected, self.set_aside)

    @cached_property
    def points(self) -> Points:
        """[N, d] the space's, but the items of a group that the answers divide are on their own."""
        if not self.answers.divided.any():
            return self.space.points
        points = self.space.points.copy()
        points[self.answers.divided] = unit(self.space.own[self.answers.divided])
        return points

    @cached_property
    def cluster_examples(self) -> dict[int, Indices]:
        """Prototype -> the typical members that stand for a cluster with too few labels."""
        return cluster_examples(
            self.items, self.space, self.answers, self.classes, self.of_prototype
        )

    @cached_property
    def evidence(self) -> TrainingExamples:
        labelled = self.answers.examples
        typical = np.concatenate([np.zeros(0, int), *self.cluster_examples.values()])
        examples = np.concatenate([labelled, typical])
        labels = [self.known[labelled], self.of_prototype[self.items.nearest[typical]]]
        return TrainingExamples(
            examples=examples,
            labels=np.concatenate(labels),
            # Training has shaped the embeddings to fit its own labels, which would look too easy.
            calibrating=(self.decided | self.items.held_out)[examples],
            unlabelled=np.setdiff1d(self.answers.unlabelled, typical),
            rejected=self.answers.rejected,
        )

    @cached_property
    def fit(self) -> Fit:
        return fit_classifier(self.points, self.evidence)

    # The classes' shapes.

    @cached_property
    def centres(self) -> Points:
        """[K, d] each class's direction."""
        return unit(sums(self.points, self.labels, len(self.classes)))

    @cached_property
    def typicality(self) -> Floats:
        """[N] the cosine to the centre of the item's class."""
        return np.einsum("nd,nd->n", self.points, self.centres[self.labels])

    def _read_decisions(self) -> None:
        items = self.items
        decisions = self.standing.decisions
        found = items.recognise([d.row for d in decisions], [d.digest for d in decisions])
        here = found >= 0
        labels = np.array([self.index[d.label or ""] for d in decisions], int)
        checked = np.array([d.checked for d in decisions], bool)

        self.known = np.where(items.in_pile, -1, self.of_prototype[items.given])
        self.known[found[here]] = labels[here]
        self.decided = np.zeros(len(items), bool)
        self.decided[found[here]] = True
        self.checked = np.zeros(len(items), bool)
        self.checked[found[here]] = checked[here]

    def _read_rejections(self) -> None:
        rejections = self.standing.rejections
        found = self.items.recognise([r.row for r in rejections], [r.digest for r in rejections])
        classes = np.array([self.index[r.label] for r in rejections], int)[found >= 0]
        found = found[found >= 0]

        # A merge can join an item's label and a class that was rejected for it. The label holds.
        contradicted = self.known[found] == classes
        in_force = ~(contradicted & self.decided[found])
        self.known[found[contradicted & in_force]] = -1  # a label from before training gives way
        pairs = (found[in_force], classes[in_force])
        shape = (len(self.items), len(self.classes))
        self.rejected = csr_array((np.ones(in_force.sum(), bool), pairs), shape=shape)

        if self.rejected.sum(axis=1).max() == len(self.classes):
            self._add_unnamed_class()

    def _add_unnamed_class(self) -> None:
        """For items that have been rejected for every class."""
        id = max(self.names) + 1
        label = unnamed_label(id)
        self.names[id] = label
        self.index[label] = len(self.classes)
        self.classes.append(self.cluster(id, label))
        self.rejected.resize((len(self.items), len(self.classes)))

    def _allowing_for_missed_classes(self) -> Ranking:
        """The refit's ranking, less sure of items that may be of a class that nobody has found.

        The model's novelty detector has never seen a class made in review, so it has no say there.
        """
        classes, probabilities = self.fit.ranking
        has_say = np.isin(classes[:, 0], self.of_prototype) & (self.answers.of_group < 0)
        chance_real = self._card.chance_real(self.classes)
        chance_known = self.space.chance_known(self._card) * chance_real[classes[:, 0]]
        chance = np.where(has_say, chance_known, 1)
        return Ranking(classes, probabilities * chance[:, None])

    def _trained_ranking(self) -> Ranking:
        card = self._card.model_copy(update={"clusters": self.graph_clusters})
        parts = [
            rank(card, block.pooled, self.results.scores(block.pooled), RANKS)
            for block in self.results.blocks(earlier=True)
        ]
        prototypes, probabilities = map(np.concatenate, zip(*parts, strict=True))
        missing = [(0, 0), (0, RANKS - prototypes.shape[1])]
        classes = np.pad(self.of_prototype[prototypes], missing, "edge")
        return Ranking(classes, np.pad(probabilities, missing))


def _following(ranking: Ranking, of_group: Labels) -> Ranking:
    """Put the label of an item's group first, and the classifier's choice level with it."""
    classes = ranking.classes.copy()
    probabilities = ranking.probabilities.copy()
    differing = np.flatnonzero((of_group >= 0) & (classes[:, 0] != of_group))
    label = of_group[differing]
    classes[differing] = np.stack([label, classes[differing, 0], label], axis=1)
    probabilities[differing] = [0.5, 0.5, 0]
    return Ranking(classes, probabilities)
