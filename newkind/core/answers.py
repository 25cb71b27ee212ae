"""From the network's outputs to answers. The service, `predict` and `assignments.csv` share it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from newkind.core.card import ModelCard, Status
from newkind.core.ranking import highest

DEFAULT_ALTERNATIVES = 3
_SCORES_AT_ONCE = 1 << 20  # bounds the memory, whatever the number of classes


@dataclass(frozen=True, slots=True)
class Choice:
    cluster: int
    label: str
    status: Status
    confidence: float


@dataclass(frozen=True, slots=True)
class Answer(Choice):
    unfamiliar: bool  # unlike nearly all of the training images
    alternatives: tuple[Choice, ...]  # the next most likely labels, best first


def decide(
    card: ModelCard,
    embeddings: np.ndarray,
    scores: np.ndarray,
    *,
    alternatives: int = DEFAULT_ALTERNATIVES,
    fresh: bool = True,
) -> list[Answer]:
    """Choose each image's label. Clusters that share a label add up their confidence.

    Args:
        embeddings: [n, D], unit length.
        scores: [n, K] the graph's cosines to its prototypes. A head's scores replace them here.
        fresh: False for the run's own images, which need no search to be called familiar.
    """
    members: dict[str, list[int]] = {}
    for column, cluster in enumerate(card.clusters):
        members.setdefault(cluster.label, []).append(column)
    groups = list(members.values())
    step = max(1, _SCORES_AT_ONCE // len(card.clusters))
    return [
        answer
        for rows in (slice(start, start + step) for start in range(0, len(scores), step))
        for answer in _decide(card, groups, embeddings[rows], scores[rows], 1 + alternatives, fresh)
    ]


def _decide(
    card: ModelCard,
    groups: list[list[int]],
    embeddings: np.ndarray,
    scores: np.ndarray,
    top: int,
    fresh: bool,
) -> Iterator[Answer]:
    unfamiliar = familiarity(card, embeddings, scores) < 0 if fresh else np.zeros(len(scores))
    if card.head:
        scores = card.head.scores(embeddings)
    by_label = probabilities(scores, card.calibration.temperature)
    if len(groups) < len(card.clusters):
        starts = np.cumsum([0, *map(len, groups[:-1])])
        by_label = np.add.reduceat(by_label[:, list(chain(*groups))], starts, axis=1)

    def choose(row: int, label: int, confidence: float) -> tuple[int, str, Status, float]:
        cluster = card.clusters[max(groups[label], key=scores[row].__getitem__)]
        return cluster.id, cluster.label, cluster.status, min(1.0, confidence)

    labels, confidences = (part.tolist() for part in highest(by_label, min(top, len(groups))))
    for row, ranked in enumerate(map(zip, labels, confidences)):
        best, *others = (choose(row, *pair) for pair in ranked)
        yield Answer(*best, bool(unfamiliar[row]), tuple(Choice(*other) for other in others))


def probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
    """[n, K] softmax of the scores."""
    weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / np.float64(temperature))
    return weights / weights.sum(axis=1, keepdims=True)


def familiarity(card: ModelCard, embeddings: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[n] how far within the bar each image is. Negative is unfamiliar."""
    calibration = card.head.graph_calibration if card.head else card.calibration
    if near := calibration.familiarity:
        return near.bar - near.distances(embeddings)
    if not calibration.familiar_above:
        return np.zeros(len(scores))
    bars = np.asarray(calibration.familiar_above)
    return scores.max(axis=1) - bars[scores.argmax(axis=1)]
