"""From the network's outputs to answers. The service, `predict` and `assignments.csv` share it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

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


class Assessment(NamedTuple):
    unfamiliar: np.ndarray  # [n] whether the image is unlike nearly all of the run's
    known: np.ndarray  # [n] the probability that it is of a class that the model has


def assess(card: ModelCard, embeddings: np.ndarray, scores: np.ndarray) -> Assessment:
    return Assessment(familiarity(card, embeddings, scores) < 0, np.ones(len(scores)))


def decide(
    card: ModelCard,
    embeddings: np.ndarray,
    scores: np.ndarray,
    *,
    alternatives: int = DEFAULT_ALTERNATIVES,
) -> list[Answer]:
    """Choose each image's label. Clusters that share a label add up their confidence.

    Args:
        embeddings: [n, D], unit length.
        scores: [n, K] the graph's cosines to its prototypes. A head's scores replace them here.
    """
    unfamiliar = np.zeros(len(scores), bool)
    for rows in _slices(len(scores), len(card.clusters)):
        unfamiliar[rows] = familiarity(card, embeddings[rows], scores[rows]) < 0

    def choice(column: int, confidence: float) -> tuple[int, str, Status, float]:
        cluster = card.clusters[column]
        return cluster.id, cluster.label, cluster.status, confidence

    ranked = (part.tolist() for part in rank(card, embeddings, scores, 1 + alternatives))
    answers = []
    for flag, columns, confidences in zip(unfamiliar.tolist(), *ranked, strict=True):
        best, *others = map(choice, columns, confidences)
        answers.append(Answer(*best, flag, tuple(Choice(*other) for other in others)))
    return answers


def rank(
    card: ModelCard, embeddings: np.ndarray, scores: np.ndarray, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """`decide` as arrays, for a run's own images, which need no search to be called familiar.

    Returns:
        [n, top] each of the likeliest labels' closest cluster, as an index into `card.clusters`,
        and [n, top] the label's confidence. They are narrower if there are fewer labels.
    """
    numbers: dict[str, int] = {}
    label_of = np.array([numbers.setdefault(c.label, len(numbers)) for c in card.clusters])
    merged, top = len(numbers) < len(label_of), min(top, len(numbers))
    columns, confidences = np.empty((len(scores), top), int), np.empty((len(scores), top))
    for rows in _slices(len(scores), len(label_of)):
        own = card.head.scores(embeddings[rows]) if card.head else scores[rows]
        by_label = probabilities(own, card.calibration.temperature)
        if merged:
            order = label_of.argsort(kind="stable")
            starts = np.searchsorted(label_of[order], np.arange(len(numbers)))
            by_label = np.add.reduceat(by_label[:, order], starts, axis=1)
        best, confidences[rows] = highest(by_label, top)
        for labels in best.T if merged else ():
            labels[:] = np.where(label_of == labels[:, None], own, -np.inf).argmax(axis=1)
        columns[rows] = best
    return columns, confidences.clip(max=1)


def _slices(rows: int, columns: int) -> Iterator[slice]:
    step = max(1, _SCORES_AT_ONCE // columns)
    return (slice(start, start + step) for start in range(0, rows, step))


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
