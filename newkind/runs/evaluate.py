"""Scoring labels against a truth file, which training never sees."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from newkind.core.boxes import Box
from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import iter_table, lookalikes, path_key
from newkind.runs.accuracy import Accuracy, matched
from newkind.runs.run import Run
from newkind.runs.truth import name_of, spelling, truth_for

MAX_CONFUSIONS = 10

ConfusionMatrix = Counter[tuple[str, str]]
"""The number of items with each true class and label."""


class ClassScore(NamedTuple):
    name: str
    status: str
    label: str | None  # that counts as this class: its own if old, or else the one matched to it
    images: int
    precision: float | None  # None if no image has the label
    recall: float


class Confusion(NamedTuple):
    name: str  # of the true class
    label: str
    taken_for: str | None  # the class that the label counts as
    images: int


class Accuracies(NamedTuple):
    images: int
    matched: Accuracy  # one Hungarian match of labels to classes, as the papers measure
    pinned: Accuracy  # an old class counts only under its own name; new ones are matched


@dataclass(frozen=True)
class Evaluation:
    matched: Accuracy  # of all items, decisions included
    pinned: Accuracy
    undecided: Accuracies | None  # of the predictions alone, if there are decisions too
    images: int
    old_images: int
    decided_images: int
    classes: int  # in the truth of these images
    labels_used: int
    notes: tuple[str, ...]  # what was left out, and what looks like a mistake
    per_class: tuple[ClassScore, ...]  # as `pinned` counts, lowest recall first
    confusions: tuple[Confusion, ...]  # the most frequent


@dataclass
class _Labels:
    """What is to be scored."""

    labels: dict[str, str] = field(default_factory=dict)  # by item name
    decided: set[str] = field(default_factory=set)  # the items that a person decided
    old_classes: set[str] = field(default_factory=set)


def evaluate(run: Path, truth: Path, *, model: Path | None = None) -> Evaluation:
    """Score a run's own pile, or a CSV file of predictions, against a `path,label` file.

    Args:
        model: says which classes are old. It defaults to the run's own; for a CSV file, to the
            labels that the file calls old.
    """
    if not run.exists():
        raise UserError(
            f"{run} does not exist. Give the folder of a finished run, or a CSV file that "
            "`newkind predict` wrote."
        )
    labelling = _from_run(Run(run)) if run.is_dir() else _from_table(run)
    labels = labelling.labels
    old = labelling.old_classes if model is None else _old_classes(ModelCard.load(model))
    classes = truth_for(truth, labels, run)

    scored = [name for name in labels if name in classes]
    counts = Counter((classes[name], labels[name]) for name in scored)
    decided = Counter((classes[n], labels[n]) for n in scored if n in labelling.decided)
    predicted = counts - decided
    true_classes = {name for name, _ in counts}

    notes = _left_out(labels, classes, "no row in the truth file")
    notes += _left_out(classes, labels, "a true label but no assignment")
    notes += _doubts(old, true_classes)
    if model is None and not run.is_dir():
        notes.append("Without --model, an old class that was never predicted counts as new.")

    class_of = _pin(counts, old)
    overall = _accuracies(counts, old)
    return Evaluation(
        matched=overall.matched,
        pinned=overall.pinned,
        undecided=_accuracies(predicted, old) if decided and predicted else None,
        images=overall.images,
        old_images=sum(images for (name, _), images in counts.items() if name in old),
        decided_images=decided.total(),
        classes=len(true_classes),
        labels_used=len({label for _, label in counts}),
        notes=tuple(notes),
        per_class=_class_scores(counts, class_of, old),
        confusions=_confusions(counts, class_of),
    )


def _from_run(run: Run) -> _Labels:
    labelling = _Labels()
    for item in run.assignments(this_round=True):
        name = path_key(item.path)
        labelling.labels[name] = spelling(item.label)
        if item.source == "person":
            labelling.decided.add(name)
    labelling.old_classes = {spelling(c.label) for c in run.state.classes if c.status == "old"}
    return labelling


def _from_table(file: Path) -> _Labels:
    labelling = _Labels()
    for row in iter_table(file, ("path", "label", "status"), ("source", *Box._fields)):
        label = spelling(row["label"])
        if not label:
            continue
        name = name_of(row, file)
        if labelling.labels.setdefault(name, label) != label:
            raise UserError(
                f"{file}, line {row.line}: {row['path']!r} has a second, different assignment. "
                "Predict one folder at a time, so that each path is one image."
            )
        if row["status"].lower() == "old":
            labelling.old_classes.add(label)
        if row["source"].lower() == "person":
            labelling.decided.add(name)
    return labelling


def _old_classes(card: ModelCard) -> set[str]:
    return {spelling(cluster.label) for cluster in card.clusters if cluster.status == "old"}


def _left_out(items: Mapping[str, str], others: Mapping[str, str], reason: str) -> list[str]:
    """A note on those of `items` that `others` lacks, if there are any."""
    names = [name for name in items if name not in others]
    if not names:
        return []
    return [f"Images left out for having {reason}: {len(names):,}, such as {min(names)!r}."]


def _doubts(old: set[str], classes: set[str]) -> list[str]:
    notes = [
        f"{' and '.join(map(repr, names))} differ only in case or spacing, and count as "
        "different classes."
        for names in lookalikes(old | classes)
    ]
    if old and old.isdisjoint(classes):
        notes.append(
            f"No true label is an old class's name (such as {min(old)!r}), "
            "so every image counts as new."
        )
    return notes


def _match(counts: ConfusionMatrix) -> dict[str, str]:
    """Label -> class, one to one, so that the most items are right."""
    if not counts:
        return {}
    cells = sorted(counts)
    classes, labels = np.array(cells, object).T
    is_right = matched(classes, labels, np.array([counts[cell] for cell in cells]))
    return dict(zip(labels[is_right], classes[is_right], strict=True))


def _pin(counts: ConfusionMatrix, old: set[str]) -> dict[str, str]:
    """Label -> class, where an old label is its own class and only the others are matched."""
    new = Counter({cell: images for cell, images in counts.items() if old.isdisjoint(cell)})
    return {name: name for name in old} | _match(new)


def _accuracies(counts: ConfusionMatrix, old: set[str]) -> Accuracies:
    images = np.array(list(counts.values()))
    is_old = np.array([name in old for name, _ in counts])

    def accuracy(class_of: dict[str, str]) -> Accuracy:
        is_right = np.array([class_of.get(label) == name for name, label in counts])
        return Accuracy.of(is_right, is_old, images)

    return Accuracies(counts.total(), accuracy(_match(counts)), accuracy(_pin(counts, old)))


def _class_scores(
    counts: ConfusionMatrix, class_of: dict[str, str], old: set[str]
) -> tuple[ClassScore, ...]:
    in_class: Counter[str] = Counter()
    with_label: Counter[str | None] = Counter()
    for (name, label), images in counts.items():
        in_class[name] += images
        with_label[label] += images
    label_of = {name: label for label, name in class_of.items()}

    def score(name: str) -> ClassScore:
        label = label_of.get(name)
        right = counts[name, label] if label else 0
        return ClassScore(
            name=name,
            status="old" if name in old else "new",
            label=label,
            images=in_class[name],
            precision=right / with_label[label] if with_label[label] else None,
            recall=right / in_class[name],
        )

    return tuple(sorted(map(score, in_class), key=lambda score: (score.recall, score.name)))


def _confusions(counts: ConfusionMatrix, class_of: dict[str, str]) -> tuple[Confusion, ...]:
    confusions = [
        Confusion(name, label, class_of.get(label), images)
        for (name, label), images in counts.items()
        if class_of.get(label) != name
    ]
    confusions.sort(key=lambda confusion: (-confusion.images, confusion.name, confusion.label))
    return tuple(confusions[:MAX_CONFUSIONS])
