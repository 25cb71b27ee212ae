"""Scoring assignments against a truth file, which training never sees."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len

from newkind.core.boxes import Box
from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import iter_table, lookalikes
from newkind.runs.accuracy import Accuracy, matched
from newkind.runs.files import ASSIGNMENTS
from newkind.runs.published import SETTING, published
from newkind.runs.truth import Pairing, name_of, pairing, spelling
from newkind.runs.truth import read_truth as read_truth

CLASSES_SHOWN = 50
CONFUSIONS = 10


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


@dataclass(frozen=True)
class Evaluation:
    matched: Accuracy  # one Hungarian match of labels to classes, as the papers measure
    pinned: Accuracy  # an old class counts only under its own name; new ones are matched
    images: int
    old_images: int
    classes: int  # in the truth of these images
    labels_used: int  # by the model, on these images
    notes: tuple[str, ...]  # what was left out, and what looks like a mistake
    per_class: tuple[ClassScore, ...]  # as `pinned` counts, lowest recall first
    confusions: tuple[Confusion, ...]  # the most frequent


def evaluate(run: Path, truth: Path, *, model: Path | None = None) -> Evaluation:
    """Score a run's folder, or a CSV file of assignments, against a `path,label` file.

    Args:
        model: says which classes are old. It defaults to the run's own; for a CSV file, to the
            labels that the file calls old.
    """
    file = run / ASSIGNMENTS if run.is_dir() else run
    if not file.exists():
        raise UserError(
            f"{file} does not exist. Give the folder of a finished run, or a CSV file that "
            "`newkind predict` wrote."
        )
    if model is None and run.is_dir():
        model = run
    with pairing() as pairs:
        called_old, decided = _add_answers(pairs, file)
        old = called_old if model is None else _old_classes(model)
        pairs.add_truth(truth, boxes=pairs.has_boxes())
        pairs.align(file, truth)
        counts = pairs.counts()
        notes = _left_out(*pairs.only_in("answers", "truth"), "no row in the truth file")
        notes += _left_out(*pairs.only_in("truth", "answers"), "a true label but no assignment")

    notes += _doubts(old, {name for name, _, _ in counts})
    if decided:
        notes.append(f"Assignments that a person decided, not the model: {decided:,}.")
    if model is None:
        notes.append("Without --model, an old class that was never predicted counts as new.")
    return _score(counts, old, notes)


def _add_answers(pairs: Pairing, file: Path) -> tuple[set[str], int]:
    """Return the labels whose status is old, and the number of rows that a person decided."""
    old, decided = set(), 0
    for row in iter_table(file, ("path", "label", "status"), ("source", *Box._fields)):
        if not (label := spelling(row["label"])):
            continue
        if pairs.add("answers", name_of(row, file), label) != label:
            raise UserError(
                f"{file}, line {row.line}: {row['path']!r} has a second, different assignment. "
                "Predict one folder at a time, so that each path is one image."
            )
        if row["status"].lower() == "old":
            old.add(label)
        decided += row["source"].lower() == "person"
    return old, decided


def _old_classes(model: Path) -> set[str]:
    return {spelling(c.label) for c in ModelCard.load(model).clusters if c.status == "old"}


def _left_out(count: int, example: str | None, reason: str) -> list[str]:
    return [f"Images left out for having {reason}: {count:,}, such as {example!r}."] * (count > 0)


def _doubts(old: set[str], classes: set[str]) -> list[str]:
    notes = [
        f"{' and '.join(map(repr, group))} differ only in case or spacing, and count as "
        "different classes."
        for group in lookalikes(old | classes)
    ]
    if old and old.isdisjoint(classes):
        notes.append(
            f"No true label is an old class's name (such as {min(old)!r}), "
            "so every image counts as new."
        )
    return notes


def _score(counts: list[tuple[str, str, int]], old: set[str], notes: Iterable[str]) -> Evaluation:
    """counts: each true class, label, and number of images with both."""
    classes, labels, sizes = zip(*counts, strict=True)
    ids = {name: id for id, name in enumerate(sorted({*classes, *labels, *old}))}
    truth, found = (np.array([ids[name] for name in names]) for names in (classes, labels))
    is_old, called_old = (np.isin(of, [ids[name] for name in old]) for of in (truth, found))
    images = np.array(sizes)

    correct = is_old & (truth == found)
    free = ~is_old & ~called_old
    correct[free] = matched(truth[free], found[free], images[free])
    right = [cell for cell, is_right in zip(counts, correct, strict=True) if is_right]
    wrong = sorted(set(counts) - set(right), key=lambda cell: (-cell[2], cell))
    class_of = {name: name for name in old} | {label: name for name, label, _ in right}
    return Evaluation(
        matched=Accuracy.of(matched(truth, found, images), is_old, images),
        pinned=Accuracy.of(correct, is_old, images),
        images=int(images.sum()),
        old_images=int(images[is_old].sum()),
        classes=len(set(classes)),
        labels_used=len(set(labels)),
        notes=tuple(notes),
        per_class=_class_scores(counts, class_of, old),
        confusions=tuple(Confusion(c, x, class_of.get(x), n) for c, x, n in wrong[:CONFUSIONS]),
    )


def _class_scores(
    counts: list[tuple[str, str, int]], class_of: dict[str, str], old: set[str]
) -> tuple[ClassScore, ...]:
    true, given, right = Counter[str](), Counter[str | None](), Counter[str]()
    for name, label, images in counts:
        true[name] += images
        given[label] += images
        right[name] += images * (class_of.get(label) == name)
    label_of = {name: label for label, name in class_of.items()}

    def score(name: str) -> ClassScore:
        label, status = label_of.get(name), "old" if name in old else "new"
        precision = right[name] / given[label] if given[label] else None
        return ClassScore(name, status, label, true[name], precision, right[name] / true[name])

    return tuple(sorted(map(score, true), key=lambda score: (score.recall, score.name)))


def show(evaluation: Evaluation, benchmark: str | None = None) -> None:
    """Print the scores in percent, above the papers' figures for `benchmark`."""
    e = evaluation
    print(
        f"{e.images:,} images ({e.old_images:,} old, {e.images - e.old_images:,} new) "
        f"of {e.classes:,} classes, sorted under {e.labels_used:,} labels\n"
    )
    print(f"{'Accuracy, %':<30}{'All':>7}{'Old':>7}{'New':>7}")
    _print_row("one Hungarian match", (100 * share for share in e.matched))
    _print_row("old classes pinned to names", (100 * share for share in e.pinned))
    if benchmark is not None:
        print(f"\nPublished for {benchmark}, not measured here ({SETTING}):")
        for method, figures in published(benchmark).items():
            _print_row(method, figures)
    for note in e.notes:
        print(f"\n{note}")


def show_classes(evaluation: Evaluation) -> None:
    """Print each class's precision and recall, and the main confusions."""
    rows = [("Class", "Status", "Found as", "Images", "Precision", "Recall")]
    for c in evaluation.per_class[:CLASSES_SHOWN]:
        shares = ("-" if s is None else f"{100 * s:.1f}" for s in (c.precision, c.recall))
        rows.append((c.name, c.status, c.label or "-", f"{c.images:,}", next(shares), next(shares)))
    _print_table(rows, texts=3)
    if (more := evaluation.classes - CLASSES_SHOWN) > 0:
        print(f"{more:,} more have a higher recall. --json lists them all.")

    mistakes = [
        (
            c.name,
            c.label + f" ({c.taken_for})" * (c.taken_for not in (None, c.label)),
            f"{c.images:,}",
        )
        for c in evaluation.confusions
    ]
    if mistakes:
        _print_table([("Confused class", "Labelled as", "Images"), *mistakes], texts=2)


def _print_table(rows: Sequence[Sequence[str]], *, texts: int) -> None:
    """The first columns hold text, and the others numbers."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print(*(c + gaps[at] if at < texts else gaps[at] + c for at, c in enumerate(row)), sep="  ")


def _print_row(name: str, figures: Iterable[float]) -> None:
    cells = ("-" if math.isnan(figure) else f"{figure:.1f}" for figure in figures)
    print(f"{name:<30}" + "".join(f"{cell:>7}" for cell in cells))


def to_json(evaluation: Evaluation, benchmark: str | None = None) -> str:
    """All of it, with fractions for percentages and null for a share of no images."""

    def shares(values: Iterable[float]) -> Mapping[str, float | None]:
        pairs = zip(Accuracy._fields, values, strict=True)
        return {name: None if math.isnan(value) else round(value, 6) for name, value in pairs}

    content = vars(evaluation) | {
        "matched": shares(evaluation.matched),
        "pinned": shares(evaluation.pinned),
        "per_class": [score._asdict() for score in evaluation.per_class],
        "confusions": [confusion._asdict() for confusion in evaluation.confusions],
    }
    if benchmark is not None:
        content["published"] = {
            method: shares(figure / 100 for figure in figures)
            for method, figures in published(benchmark).items()
        }
    return json.dumps(content, indent=2)
