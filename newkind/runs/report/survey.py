"""One pass over a run's items, keeping only what the report shows."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from newkind.core.card import ModelCard
from newkind.features.vectors import Floats, Indices, Labels, rank_within, sums, unit
from newkind.runs.assignments import Sorted, sort_blocks
from newkind.runs.results import Results
from newkind.runs.reviewed import Reviewed

EXAMPLES = 6
MISTAKES = 60
MAP_POINTS = 4000
CONFIDENCE_BINS = 20


@dataclass(frozen=True)
class Example:
    row: int
    digest: int
    path: str
    cluster: int  # an index into the card's clusters
    confidence: float
    rival: int  # the runner-up; for a labelled item, its label's cluster


class _ScoredBlock:
    """A block's predictions, with the keys that examples are chosen by."""

    def __init__(self, found: Sorted, class_of: Labels) -> None:
        self.block = found.block
        self.is_labelled = found.given >= 0
        self.is_decided = found.by_person
        self.cluster = found.cluster
        self.confidence = found.confidence
        self.rival = np.where(self.is_labelled, found.given, found.rival)
        self.classes = class_of[np.where(self.is_labelled, found.given, found.cluster)]
        every = np.arange(len(found.scores))
        self.score = found.scores[every, self.cluster]
        self.margin = self.score - found.scores[every, self.rival]

    def example(self, index: int) -> Example:
        image = self.block.images[index]
        return Example(
            row=int(image["row"]),
            digest=int(image["digest"]),
            path=self.block.paths[index],
            cluster=int(self.cluster[index]),
            confidence=float(self.confidence[index]),
            rival=int(self.rival[index]),
        )


class _Ranked(NamedTuple):
    key: float
    row: int  # breaks ties
    example: Example


class Shortlists:
    """For each class, the `limit` examples with the lowest keys of all those offered."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: dict[int, list[_Ranked]] = {}

    def offer(self, scored: _ScoredBlock, items: Indices, classes: Labels, keys: Floats) -> None:
        """Offer some `items` of a block. `classes` and `keys` cover the whole block."""
        items = items[np.lexsort((scored.block.images["row"][items], keys[items], classes[items]))]
        place_in_class = rank_within(classes[items])
        for item in items[place_in_class < self._limit].tolist():
            kept = self._kept.setdefault(int(classes[item]), [])
            if len(kept) < self._limit or keys[item] <= kept[-1].key:
                example = scored.example(item)
                kept.append(_Ranked(float(keys[item]), example.row, example))
                kept.sort(key=lambda ranked: (ranked.key, ranked.row))
                del kept[self._limit :]

    def __getitem__(self, class_index: int) -> list[Example]:
        return [ranked.example for ranked in self._kept.get(class_index, ())]


class MapSample:
    """The items with the lowest digests: a fair sample, however the ranks split the data."""

    def __init__(self, width: int) -> None:
        self.embeddings = np.zeros((0, width), np.float32)
        self.classes: Labels = np.zeros(0, np.int64)
        self.paths = np.zeros(0, object)
        self._digests = np.zeros(0, np.uint64)

    def offer(self, scored: _ScoredBlock, items: Indices) -> None:
        block = scored.block
        digests = np.concatenate([self._digests, block.images["digest"][items]])
        kept = np.argsort(digests, kind="stable")[:MAP_POINTS]
        self._digests = digests[kept]
        self.classes = np.concatenate([self.classes, scored.classes[items]])[kept]
        self.paths = np.concatenate([self.paths, np.array(block.paths, object)[items]])[kept]
        self.embeddings = np.concatenate([self.embeddings, block.embeddings[items]])[kept]


class Survey:
    """Counts and examples by class, in memory that does not grow with the number of items.

    A class is all the clusters with one label, and has the index of the first of them. The pile
    is this round's. A person's labels from earlier rounds count as labelled items.

    Attributes:
        class_of: the class of each of the card's clusters.
        sizes, decided, labelled: by class, its items in the pile, those of them that a person
            decided, and its labelled items.
        examples: those of the `wanted` rows of the shards.
    """

    def __init__(
        self,
        results: Results,
        card: ModelCard,
        reviewed: Reviewed | None = None,
        wanted: Collection[int] = (),
    ) -> None:
        labels = [cluster.label for cluster in card.clusters]
        self.class_of = np.array([labels.index(label) for label in labels])
        self._is_new = np.array([cluster.status == "new" for cluster in card.clusters])

        count = len(card.clusters)
        width = results.prototypes.shape[1]
        self.sizes = np.zeros(count, np.int64)
        self.decided = np.zeros(count, np.int64)
        self.labelled = np.zeros(count, np.int64)
        self.confidence_sums = np.zeros(count)  # of the predictions
        self.histograms = np.zeros((2, CONFIDENCE_BINS), np.int64)  # in old classes, in new ones
        self.examples: dict[int, Example] = {}
        self.typical = Shortlists(EXAMPLES)
        self.borderline = Shortlists(2 * EXAMPLES)
        self.typical_labelled = Shortlists(EXAMPLES)
        self.mistake_count = 0
        self.map = MapSample(width)
        self._mistakes = Shortlists(MISTAKES)
        self._embedding_sums = np.zeros((count, width))

        this_round = len(results.summary.earlier) + 1
        for found in sort_blocks(results, card, reviewed, earlier=True):
            scored = _ScoredBlock(found, self.class_of)
            rows = found.block.images["row"]
            is_earlier = results.round_of(rows) < this_round
            self._embedding_sums += sums(found.block.embeddings, scored.classes, count)
            for item in np.flatnonzero(np.isin(rows, list(wanted))).tolist():
                self.examples[int(rows[item])] = scored.example(item)
            self._add_pile(scored, np.flatnonzero(~scored.is_labelled & ~is_earlier))
            has_label = scored.is_labelled | (is_earlier & scored.is_decided)
            self._add_labelled(scored, np.flatnonzero(has_label))

    @property
    def mistakes(self) -> list[Example]:
        """The labelled items that the model most firmly puts in another class."""
        return self._mistakes[0]

    def nearest(self, class_index: int, among: Indices) -> int | None:
        """The other class of `among` whose mean embedding is closest to this one's."""
        among = among[among != class_index]
        return int(among[self._similarity[class_index, among].argmax()]) if len(among) else None

    @cached_property
    def _similarity(self) -> Floats:
        means = unit(self._embedding_sums).astype(np.float32)
        return means @ means.T

    def _add_pile(self, scored: _ScoredBlock, items: Indices) -> None:
        np.add.at(self.sizes, scored.classes[items], 1)
        np.add.at(self.decided, scored.classes[items], scored.is_decided[items])
        self.typical.offer(scored, items, scored.classes, -scored.score)
        self.map.offer(scored, items)

        predicted = items[~scored.is_decided[items]]
        classes = scored.classes[predicted]
        confidence = scored.confidence[predicted]
        bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
        np.add.at(self.confidence_sums, classes, confidence)
        np.add.at(self.histograms, (self._is_new[classes].astype(int), bins), 1)
        self.borderline.offer(scored, predicted, scored.classes, scored.confidence)

    def _add_labelled(self, scored: _ScoredBlock, items: Indices) -> None:
        np.add.at(self.labelled, scored.classes[items], 1)
        agrees = self.class_of[scored.cluster[items]] == scored.classes[items]
        self.typical_labelled.offer(scored, items[agrees], scored.classes, -scored.score)
        all_in_one = np.zeros_like(scored.classes)
        self._mistakes.offer(scored, items[~agrees], all_in_one, -scored.margin)
        self.mistake_count += int((~agrees).sum())
