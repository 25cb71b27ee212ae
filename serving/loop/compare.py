"""What would change for clients if one model replaced another."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.features.vectors import Mask
from newkind.serving.loop.regression import PairedScore
from newkind.serving.loop.renames import class_names, renamed_classes
from newkind.serving.predict import Prediction

LabelPairs = Counter[tuple[str, str]]  # the number of images with each pair of labels


@dataclass(frozen=True)
class ModelAnswers:
    """What one model predicts for the images."""

    card: ModelCard
    labels: dict[str, str]  # by path
    clusters_in_use: int
    new_share: float
    unfamiliar_share: float

    @classmethod
    def of(cls, card: ModelCard, predictions: Iterable[Prediction]) -> Self:
        labels = {}
        clusters = set()
        new = 0
        unfamiliar = 0
        for prediction in predictions:
            if prediction.path in labels:  # an image that was named twice counts once
                continue
            labels[prediction.path] = prediction.label
            clusters.add(prediction.cluster)
            new += prediction.status == "new"
            unfamiliar += prediction.unfamiliar
        images = max(1, len(labels))
        return cls(card, labels, len(clusters), new / images, unfamiliar / images)


@dataclass(frozen=True)
class AnswerChanges:
    images: int
    moves: LabelPairs  # from the old label to the new one
    renamed: int  # images whose class only has another name

    @classmethod
    def between(cls, old: ModelAnswers, new: ModelAnswers) -> Self:
        paths = sorted(old.labels.keys() & new.labels.keys())
        pairs = Counter((old.labels[path], new.labels[path]) for path in paths)
        successors = _match(pairs, fixed=class_names(old.card) & class_names(new.card))
        successors |= renamed_classes(old.card, new.card)
        moves: LabelPairs = Counter()
        renamed = 0
        for (before, after), count in pairs.items():
            if successors.get(before) != after:
                moves[before, after] = count
            elif before != after:
                renamed += count
        return cls(len(paths), moves, renamed)

    @property
    def share(self) -> float:
        return self.moves.total() / max(1, self.images)


def scores_by_class(
    old: ModelAnswers, new: ModelAnswers, truth: Mapping[str, str]
) -> dict[str, PairedScore]:
    """Both models' accuracy on each true class, under its newest name. `truth` is by path."""
    paths = [path for path in truth if path in old.labels and path in new.labels]
    if not paths:
        raise UserError("None of the images that have a true label can be read.")
    renamed = renamed_classes(old.card, new.card)
    true_names = set(truth.values())
    # Where the truth has both names, they may be two classes. Their merge then counts as a loss.
    renamed = {a: b for a, b in renamed.items() if not {a, b} <= true_names}

    def newest(label: str) -> str:
        return renamed.get(label, label)

    classes = [newest(truth[path]) for path in paths]
    old_names = set(map(newest, class_names(old.card)))
    before = _right([newest(old.labels[path]) for path in paths], classes, old_names)
    after = _right([new.labels[path] for path in paths], classes, class_names(new.card))
    class_of = np.array(classes)
    return {
        name: PairedScore.of(before[class_of == name], after[class_of == name])
        for name in sorted(set(classes))
    }


def _right(labels: list[str], classes: list[str], names: set[str]) -> Mask:
    """A name that is a true class's stands for it. Other labels are matched to what is left."""
    pairs = list(zip(labels, classes, strict=True))
    meaning = _match(Counter(pairs), fixed=names & set(classes))
    return np.array([meaning.get(label) == true for label, true in pairs])


def _match(pairs: LabelPairs, fixed: Collection[str]) -> dict[str, str]:
    """Each fixed label to itself, and the rest one to one, so that the most images agree."""
    left = sorted({label for label, _ in pairs}.difference(fixed))
    right = sorted({label for _, label in pairs}.difference(fixed))
    counts = np.array([pairs[a, b] for a in left for b in right]).reshape(len(left), len(right))
    rows, columns = linear_sum_assignment(counts, maximize=True)
    matched = {left[row]: right[column] for row, column in zip(rows, columns, strict=True)}
    return matched | {label: label for label in fixed}
