"""One pass over a run's images, keeping only what the report shows."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from newkind.core.card import ModelCard
from newkind.features.vectors import sums, unit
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
    rival: int  # the runner-up; for a labelled image, its label's cluster


class Lowest:
    """For each group, the `limit` examples with the lowest keys of all those offered."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: dict[int, list[tuple[float, int, Example]]] = {}

    def offer(
        self, sighted: "_Sighted", rows: np.ndarray, groups: np.ndarray, keys: np.ndarray
    ) -> None:
        """Offer `rows` of a block. `groups` and `keys` cover the whole block."""
        rows = rows[np.lexsort((sighted.block.images["row"][rows], keys[rows], groups[rows]))]
        rank = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
        for row in rows[rank < self._limit].tolist():
            kept = self._kept.setdefault(int(groups[row]), [])
            if len(kept) < self._limit or keys[row] <= kept[-1][0]:
                example = sighted.example(row)
                kept.append((float(keys[row]), example.row, example))
                kept.sort(key=lambda entry: entry[:2])
                del kept[self._limit :]

    def __getitem__(self, group: int) -> list[Example]:
        return [example for *_, example in self._kept.get(group, ())]


class _Sighted:
    """A block's answers, with the keys that examples are chosen by."""

    def __init__(self, found: Sorted) -> None:
        self.block, self.given, self.by_person = found.block, found.given, found.by_person
        self.cluster, self.confidence = found.cluster, found.confidence
        self.rival = np.where(found.given < 0, found.rival, found.given)
        every = np.arange(len(found.scores))
        self.score = found.scores[every, self.cluster]
        self.lead = self.score - found.scores[every, self.rival]

    def example(self, row: int) -> Example:
        image = self.block.images[row]
        return Example(
            row=int(image["row"]),
            digest=int(image["digest"]),
            path=self.block.paths[row],
            cluster=int(self.cluster[row]),
            confidence=float(self.confidence[row]),
            rival=int(self.rival[row]),
        )


class Survey:
    """Counts and examples by group, in memory that does not grow with the number of images.

    A group is what one card of the report shows: all the clusters with one label. It is numbered
    by the first of them. `examples` has those of the `wanted` rows of the shards.
    """

    def __init__(
        self,
        results: Results,
        card: ModelCard,
        reviewed: Reviewed | None = None,
        wanted: Collection[int] = (),
    ) -> None:
        first: dict[str, int] = {}
        self.group_of = np.array(
            [first.setdefault(c.label, n) for n, c in enumerate(card.clusters)]
        )
        self._is_new = np.array([cluster.status == "new" for cluster in card.clusters])

        count, width = len(card.clusters), results.prototypes.shape[1]
        self.sizes = np.zeros(count, np.int64)  # in the pile
        self.labelled = np.zeros(count, np.int64)
        self.decided = np.zeros(count, np.int64)  # in the pile, by a person
        self.examples: dict[int, Example] = {}
        self.confidence_sums = np.zeros(count)
        self.histograms = np.zeros((2, CONFIDENCE_BINS), np.int64)  # called old, called new
        self.typical, self.borderline = Lowest(EXAMPLES), Lowest(2 * EXAMPLES)
        self.typical_labelled, self.mistakes = Lowest(EXAMPLES), Lowest(MISTAKES)
        self.mistake_count = 0
        self.map_embeddings = np.zeros((0, width), np.float32)
        self.map_groups = np.zeros(0, np.int64)
        self.map_paths = np.zeros(0, object)
        self._map_digests = np.zeros(0, np.uint64)
        self._sums = np.zeros((count, width))

        for found in sort_blocks(results, card, reviewed):
            sighted, rows = _Sighted(found), found.block.images["row"]
            groups = self.group_of[np.where(found.given < 0, found.cluster, found.given)]
            self._sums += sums(found.block.embeddings, groups, count)
            for at in np.flatnonzero(np.isin(rows, list(wanted))).tolist():
                self.examples[int(rows[at])] = sighted.example(at)
            self._add_pile(sighted, np.flatnonzero(sighted.given < 0), groups)
            self._add_labelled(sighted, np.flatnonzero(sighted.given >= 0), groups)

    def nearest(self, group: int, among: np.ndarray) -> int | None:
        """The other group of `among` whose mean embedding is closest to this one's."""
        among = among[among != group]
        return int(among[self._similarity[group, among].argmax()]) if len(among) else None

    @cached_property
    def _similarity(self) -> np.ndarray:
        means = unit(self._sums).astype(np.float32)
        similarity: np.ndarray = means @ means.T
        return similarity

    def _add_pile(self, sighted: _Sighted, rows: np.ndarray, groups: np.ndarray) -> None:
        confidence = sighted.confidence[rows]
        bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
        np.add.at(self.sizes, groups[rows], 1)
        np.add.at(self.decided, groups[rows], sighted.by_person[rows])
        np.add.at(self.confidence_sums, groups[rows], confidence)
        guessed = ~sighted.by_person[rows]
        np.add.at(self.histograms, (self._is_new[groups[rows]].astype(int), bins), guessed)
        self.typical.offer(sighted, rows, groups, -sighted.score)
        self.borderline.offer(sighted, rows[guessed], groups, sighted.confidence)

        # The lowest digests are a fair sample, and the same one however the ranks split the data.
        digests = np.concatenate([self._map_digests, sighted.block.images["digest"][rows]])
        keep = np.argsort(digests, kind="stable")[:MAP_POINTS]
        self._map_digests = digests[keep]
        self.map_groups = np.concatenate([self.map_groups, groups[rows]])[keep]
        paths = np.array(sighted.block.paths, object)[rows]
        self.map_paths = np.concatenate([self.map_paths, paths])[keep]
        embeddings = sighted.block.embeddings[rows]
        self.map_embeddings = np.concatenate([self.map_embeddings, embeddings])[keep]

    def _add_labelled(self, sighted: _Sighted, rows: np.ndarray, groups: np.ndarray) -> None:
        np.add.at(self.labelled, groups[rows], 1)
        agreed = self.group_of[sighted.cluster[rows]] == groups[rows]
        self.typical_labelled.offer(sighted, rows[agreed], groups, -sighted.score)
        self.mistakes.offer(sighted, rows[~agreed], np.zeros_like(groups), -sighted.lead)
        self.mistake_count += int((~agreed).sum())
