"""From the network's outputs to answers. The service, `predict` and `assignments.csv` share it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from newkind.core.card import ModelCard, Status
from newkind.core.ranking import highest
from newkind.features.vectors import Floats, Indices, Points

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
    unfamiliar: bool  # less like any known class than nearly all ordinary images are
    alternatives: tuple[Choice, ...]  # the next most likely labels, best first


class Assessment(NamedTuple):
    unfamiliar: np.ndarray  # [n] whether the image is unlike nearly all of the run's
    known: np.ndarray  # [n] the probability that it is of a real class that the model has


def decide(
    card: ModelCard, embeddings: Points, scores: Floats, *, alternatives: int = DEFAULT_ALTERNATIVES
) -> list[Answer]:
    """Choose each image's label. Clusters that share a label add up their confidence.

    Args:
        embeddings: [n, D], unit length.
        scores: [n, K] the graph's. If the model has a head, the head's scores replace them.
    """
    assessment = assess(card, embeddings, scores)
    columns, confidences = _rank_known(card, embeddings, scores, 1 + alternatives)
    unfamiliar, known = for_answers(card, assessment, columns[:, 0])
    confidences *= known[:, None]

    def choice(column: int, confidence: float) -> tuple[int, str, Status, float]:
        cluster = card.clusters[column]
        return cluster.id, cluster.label, cluster.status, confidence

    answers = []
    for row, flag in enumerate(unfamiliar.tolist()):
        best, *others = map(choice, columns[row].tolist(), confidences[row].tolist())
        answers.append(Answer(*best, flag, tuple(Choice(*other) for other in others)))
    return answers


def rank(card: ModelCard, embeddings: Points, scores: Floats, top: int) -> tuple[Indices, Floats]:
    """`decide` as arrays.

    Returns:
        [n, top] each of the likeliest labels' closest cluster, as an index into `card.clusters`,
        and [n, top] the label's confidence. They are narrower if there are fewer labels.
    """
    columns, confidences = _rank_known(card, embeddings, scores, top)
    if card.without_head().calibration.novelty:
        assessment = for_answers(card, assess(card, embeddings, scores), columns[:, 0])
        confidences *= assessment.known[:, None]
    return columns, confidences


def assess(card: ModelCard, embeddings: Points, scores: Floats) -> Assessment:
    """How each image compares with the classes that the run had before review."""
    calibration = card.without_head().calibration
    known: Floats = np.ones(len(scores))
    if calibration.novelty:
        detector = calibration.novelty.detector
        familiarity = detector.familiarity(embeddings)
        known = detector.chance_known(familiarity)
        margin = familiarity - detector.bar
    elif calibration.familiarity:
        margin = calibration.familiarity.bar - calibration.familiarity.distances(embeddings)
    elif calibration.familiar_above:
        bars = np.asarray(calibration.familiar_above)
        margin = scores.max(axis=1) - bars[scores.argmax(axis=1)]
    else:
        margin = np.zeros(len(scores))
    return Assessment(margin < 0, known)


def for_answers(card: ModelCard, assessment: Assessment, best: Indices) -> Assessment:
    """Allow for the cluster that each image gets, which may be no class of its own.

    The novelty detector never saw a class that was made in review, so it has no say there.
    """
    trained = card.without_head()
    if trained.calibration.novelty is None:
        return assessment
    before_review = {cluster.label for cluster in trained.clusters}
    has_say = np.array([cluster.label in before_review for cluster in card.clusters])[best]
    chance_real = card.chance_real(card.clusters)[best]
    known = np.where(has_say, assessment.known * chance_real, 1)
    return Assessment(assessment.unfamiliar & has_say, known)


def _rank_known(
    card: ModelCard, embeddings: Points, scores: Floats, top: int
) -> tuple[Indices, Floats]:
    """`rank`, supposing that each image is of a class that the model has."""
    numbers: dict[str, int] = {}
    label_of = np.array([numbers.setdefault(c.label, len(numbers)) for c in card.clusters])
    by_label = label_of.argsort(kind="stable")
    label_starts = np.searchsorted(label_of[by_label], np.arange(len(numbers)))
    top = min(top, len(numbers))

    columns = np.empty((len(scores), top), int)
    confidences = np.empty((len(scores), top))
    step = max(1, _SCORES_AT_ONCE // len(label_of))
    for start in range(0, len(scores), step):
        rows = slice(start, start + step)
        own = card.head.scores(embeddings[rows]) if card.head else scores[rows]
        chances = probabilities(own, card.calibration.temperature)
        if len(numbers) == len(label_of):
            columns[rows], confidences[rows] = highest(chances, top)
            continue
        chances = np.add.reduceat(chances[:, by_label], label_starts, axis=1)
        labels, confidences[rows] = highest(chances, top)
        for place in range(top):
            has_label = label_of == labels[:, place, None]
            columns[rows, place] = np.where(has_label, own, -np.inf).argmax(axis=1)
    return columns, confidences.clip(max=1)


def probabilities(scores: Floats, temperature: float) -> Floats:
    """[n, K] softmax of the scores."""
    return softmax(scores / np.float64(temperature), axis=1)
