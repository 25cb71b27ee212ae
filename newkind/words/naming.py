"""Choosing names for a set of images, and judging on the old classes whether that works.

A set is given by its centre: the mean of its images' embeddings, at unit length. A name's score is
the cosine between the centre and the name's embedding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from newkind.features.vectors import Floats, Indices, Points, unit
from newkind.words.text_encoder import plain_words

SUGGESTIONS = 3
CLASS_SAMPLE = 256  # items that a centre is computed from, at most
LEAST_SKILL = 0.4  # words work from here, where guessing is 0 and naming every old class is 1
LEAST_FIT = 0.8  # of the score that an old class typically gives its own name
LEAST_LEAD = 0.02  # over the median of the other names
MOST_LAG = 0.02  # behind the best name


class Verdict(BaseModel, frozen=True):
    """How well words name the old classes."""

    classes: int
    right: int  # those whose images clearly choose their own name among the old classes' names
    typical_score: float  # the median that those give their own name

    @property
    def works(self) -> bool:
        """With fewer than two old classes there is no evidence against it."""
        return self.classes < 2 or (self.right - 1) / (self.classes - 1) >= LEAST_SKILL

    @property
    def message(self) -> str:
        if self.classes < 2:
            return "There are too few old classes to check the suggested names on."
        found = f"Words name {self.right} of the {self.classes} old classes clearly and correctly."
        if self.works:
            return found
        return f"{found} No names are suggested, and a search by words may be poor."


class OldNames(NamedTuple):
    added: list[str]  # the old classes that are not among the offered names, and follow them
    old: Indices  # each old class's place in the two together


def with_old_classes(offered: Sequence[str], labels: Sequence[str]) -> OldNames:
    """A class is the offered name that has the same words, if there is one."""
    places = {plain_words(name): place for place, name in enumerate(offered)}
    added: list[str] = []
    for label in labels:
        if plain_words(label) not in places:
            places[plain_words(label)] = len(offered) + len(added)
            added.append(label)
    return OldNames(added, np.array([places[plain_words(label)] for label in labels], np.int64))


def centre_of(embeddings: Points) -> Floats:
    return unit(embeddings.sum(axis=0))


def judge(centres: Points, names: Points, own_names: Indices) -> Verdict:
    """Let each old class choose among the old classes' names.

    Args:
        centres: [K, D] of the old classes.
        names: [V, D] embeddings.
        own_names: [K] each class's row in `names`.
    """
    if len(centres) < 2:
        return Verdict(classes=len(centres), right=0, typical_score=0)
    scores = centres @ names[own_names].T
    is_best = own_names[scores.argmax(axis=1)] == own_names
    is_clear = scores.diagonal() >= [_above_the_others(row) for row in scores]
    is_right = is_best & is_clear
    typical = np.median(scores.diagonal()[is_right]) if is_right.any() else 0
    return Verdict(classes=len(centres), right=int(is_right.sum()), typical_score=float(typical))


class Namer:
    """Suggests from the first `offered` names. The rest, which are old classes, only compete."""

    def __init__(
        self, names: Sequence[str], embeddings: Points, offered: int, verdict: Verdict
    ) -> None:
        self._names = names
        self._embeddings = embeddings
        self._offered = offered
        self._verdict = verdict

    def suggest(self, centre: Floats) -> list[str]:
        """The best name first. There is none unless one stands clearly above the others."""
        if not self._verdict.works or not centre.any():
            return []
        scores = self._embeddings @ centre
        good_fit = LEAST_FIT * self._verdict.typical_score
        bar = max(good_fit, _above_the_others(scores), scores.max() - MOST_LAG)
        best = np.argsort(-scores[: self._offered], kind="stable")[:SUGGESTIONS]
        return [self._names[index] for index in best.tolist() if scores[index] >= bar]


def _above_the_others(scores: Floats) -> float:
    """The score from which a name stands clearly above those that are not the best."""
    others = np.delete(scores, scores.argmax())
    return float(np.median(others)) + LEAST_LEAD if len(others) else -np.inf
