"""One pass over a run's images, keeping only what the report shows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from newkind.core.answers import decide
from newkind.core.card import ModelCard
from newkind.runs.results import Block, Results

EXAMPLES = 6
MISTAKES = 60
MAP_POINTS = 4000
CONFIDENCE_BINS = 20


@dataclass(frozen=True)
class Example:
    row: int
    digest: int
    path: str
    prototype: int  # the model's choice
    confidence: float
    rival: int  # the runner-up's prototype; for a labelled image, its label's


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
    """A block with the model's answers, as arrays."""

    def __init__(self, block: Block, prototypes: np.ndarray, card: ModelCard) -> None:
        scores = block.pooled @ prototypes.T
        answers = decide(card, block.pooled, scores, alternatives=1)
        index = {cluster.id: prototype for prototype, cluster in enumerate(card.clusters)}
        seconds = [(answer.alternatives or (answer,))[0] for answer in answers]
        self.block = block
        self.given = block.images["label"]
        self.prototype = np.array([index[answer.cluster] for answer in answers])
        self.confidence = np.array([answer.confidence for answer in answers])
        self.rival = np.where(self.given < 0, [index[s.cluster] for s in seconds], self.given)
        every = np.arange(len(scores))
        self.score = scores[every, self.prototype]
        self.lead = self.score - scores[every, self.rival]

    def example(self, row: int) -> Example:
        image = self.block.images[row]
        return Example(
            row=int(image["row"]),
            digest=int(image["digest"]),
            path=self.block.paths[row],
            prototype=int(self.prototype[row]),
            confidence=float(self.confidence[row]),
            rival=int(self.rival[row]),
        )


class Survey:
    """Counts and examples by group, in memory that does not grow with the number of images.

    A group is what one card of the report shows: a new cluster, named or not, or all the
    prototypes of an old class. It is numbered by its first prototype.
    """

    def __init__(self, results: Results, card: ModelCard) -> None:
        first: dict[str, int] = {}
        self.group_of = np.array(
            [
                first.setdefault(cluster.label, prototype) if cluster.status == "old" else prototype
                for prototype, cluster in enumerate(results.summary.clusters)
            ]
        )
        self._label_of = np.unique([c.label for c in card.clusters], return_inverse=True)[1]
        self._is_new = np.array([cluster.status == "new" for cluster in card.clusters])

        count, width = results.prototypes.shape
        self.sizes = np.zeros(count, np.int64)  # in the pile
        self.labelled = np.zeros(count, np.int64)
        self.confidence_sums = np.zeros(count)
        self.histograms = np.zeros((2, CONFIDENCE_BINS), np.int64)  # called old, called new
        self.typical, self.borderline = Lowest(EXAMPLES), Lowest(2 * EXAMPLES)
        self.typical_labelled, self.mistakes = Lowest(EXAMPLES), Lowest(MISTAKES)
        self.mistake_count = 0
        self.map_embeddings = np.zeros((0, width), np.float32)
        self.map_groups = np.zeros(0, np.int64)
        self._map_digests = np.zeros(0, np.uint64)
        self._sums = results.prototypes * np.float64(1e-6)  # stands in where there is no image

        for block in results.blocks():
            sighted = _Sighted(block, results.prototypes, card)
            groups = self.group_of[np.where(sighted.given < 0, sighted.prototype, sighted.given)]
            ones = (np.ones(len(groups), np.float32), (groups, np.arange(len(groups))))
            self._sums += csr_array(ones, shape=(count, len(groups))) @ block.embeddings
            self._add_pile(sighted, np.flatnonzero(sighted.given < 0), groups)
            self._add_labelled(sighted, np.flatnonzero(sighted.given >= 0), groups)

    def nearest(self, group: int, among: np.ndarray) -> int | None:
        """The other group of `among` whose mean embedding is closest to this one's."""
        among = among[among != group]
        return int(among[self._similarity[group, among].argmax()]) if len(among) else None

    @cached_property
    def _similarity(self) -> np.ndarray:
        means = (self._sums / np.linalg.norm(self._sums, axis=1, keepdims=True)).astype(np.float32)
        similarity: np.ndarray = means @ means.T
        return similarity

    def _add_pile(self, sighted: _Sighted, rows: np.ndarray, groups: np.ndarray) -> None:
        confidence = sighted.confidence[rows]
        bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
        np.add.at(self.sizes, groups[rows], 1)
        np.add.at(self.confidence_sums, groups[rows], confidence)
        np.add.at(self.histograms, (self._is_new[sighted.prototype[rows]].astype(int), bins), 1)
        self.typical.offer(sighted, rows, groups, -sighted.score)
        self.borderline.offer(sighted, rows, groups, sighted.confidence)

        # The lowest digests are a fair sample, and the same one however the ranks split the data.
        digests = np.concatenate([self._map_digests, sighted.block.images["digest"][rows]])
        keep = np.argsort(digests, kind="stable")[:MAP_POINTS]
        self._map_digests = digests[keep]
        self.map_groups = np.concatenate([self.map_groups, groups[rows]])[keep]
        embeddings = sighted.block.embeddings[rows]
        self.map_embeddings = np.concatenate([self.map_embeddings, embeddings])[keep]

    def _add_labelled(self, sighted: _Sighted, rows: np.ndarray, groups: np.ndarray) -> None:
        np.add.at(self.labelled, groups[rows], 1)
        agreed = self._label_of[sighted.prototype[rows]] == self._label_of[sighted.given[rows]]
        self.typical_labelled.offer(sighted, rows[agreed], groups, -sighted.score)
        self.mistakes.offer(sighted, rows[~agreed], np.zeros_like(groups), -sighted.lead)
        self.mistake_count += int((~agreed).sum())
