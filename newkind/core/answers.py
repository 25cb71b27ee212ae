"""From the network's outputs to answers. The service, `predict` and `assignments.csv` share it."""

from dataclasses import dataclass

import numpy as np

from newkind.core.card import ModelCard, Status

DEFAULT_ALTERNATIVES = 3


@dataclass(frozen=True, slots=True)
class Choice:
    cluster: int
    label: str
    status: Status
    confidence: float


@dataclass(frozen=True, slots=True)
class Answer(Choice):
    unfamiliar: bool  # further from its cluster than nearly all training images were
    alternatives: tuple[Choice, ...]  # the next most likely labels, best first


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
        scores: [n, K] cosines to the prototypes.
    """
    members: dict[str, list[int]] = {}
    for prototype, cluster in enumerate(card.clusters):
        members.setdefault(cluster.label, []).append(prototype)
    groups = list(members.values())

    starts = np.cumsum([0, *map(len, groups[:-1])])
    by_prototype = probabilities(scores, card.calibration.temperature)
    by_label = np.add.reduceat(by_prototype[:, np.concatenate(groups)], starts, axis=1)
    ranked = np.argsort(-by_label, axis=1, kind="stable")[:, : 1 + alternatives]
    unfamiliar = familiarity(card, embeddings, scores) < 0

    def choose(row: int, label: int) -> tuple[int, str, Status, float]:
        cluster = card.clusters[max(groups[label], key=scores[row].__getitem__)]
        return cluster.id, cluster.label, cluster.status, min(1.0, float(by_label[row, label]))

    return [
        Answer(
            *choose(row, best),
            unfamiliar=bool(unfamiliar[row]),
            alternatives=tuple(Choice(*choose(row, label)) for label in others),
        )
        for row, (best, *others) in enumerate(ranked.tolist())
    ]


def probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
    """[n, K] softmax of the scores."""
    weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / np.float64(temperature))
    return weights / weights.sum(axis=1, keepdims=True)


def familiarity(card: ModelCard, embeddings: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[n] how much closer each image is to its cluster than the bar. Negative is unfamiliar."""
    if not card.calibration.familiar_above:
        return np.zeros(len(scores))
    bars = np.asarray(card.calibration.familiar_above)
    return scores.max(axis=1) - bars[scores.argmax(axis=1)]
