"""Scoring assignments against a truth file, which nothing else in the trainer reads."""

import json
import math
import posixpath
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import lookalikes, path_key, read_table
from newkind.runs import assignments
from newkind.runs.accuracy import Accuracy, matched, matched_accuracy
from newkind.runs.published import SETTING, published


@dataclass(frozen=True)
class Evaluation:
    matched: Accuracy  # one Hungarian match of labels to classes, as the papers measure
    pinned: Accuracy  # an old class counts only under its own name; new ones are matched
    images: int
    old_images: int
    classes: int  # in the truth of these images
    labels_used: int  # by the model, on these images
    notes: tuple[str, ...]  # what was left out, and what looks like a mistake


def evaluate(run: Path, truth: Path, *, model: Path | None = None) -> Evaluation:
    """Score a run's folder, or a CSV file of assignments, against a `path,label` file.

    Args:
        model: says which classes are old. It defaults to the run's own; for a CSV file, to the
            labels that the file calls old.
    """
    file = run / assignments.FILE if run.is_dir() else run
    if not file.exists():
        raise UserError(
            f"{file} does not exist. Give the folder of a finished run, or a CSV file that "
            "`newkind predict` wrote."
        )
    answers, called_old = _read_answers(file)
    if model is None and run.is_dir():
        model = run
    old = called_old if model is None else _old_classes(model)
    answers, classes = _align(answers, read_truth(truth), file, truth)
    paths = sorted(answers.keys() & classes.keys())

    notes = _left_out(answers.keys() - paths, "no row in the truth file")
    notes += _left_out(classes.keys() - paths, "a true label but no assignment")
    notes += _doubts(old, {classes[path] for path in paths})
    if model is None:
        notes.append("Without --model, an old class that was never predicted counts as new.")
    return _score([classes[path] for path in paths], [answers[path] for path in paths], old, notes)


def read_truth(file: Path) -> dict[str, str]:
    """Path -> true label. A row with no label says nothing about its image."""
    classes: dict[str, str] = {}
    for row in read_table(file, ("path", "label")):
        label = _spelling(row["label"])
        if label and classes.setdefault(path := path_key(row["path"]), label) != label:
            raise UserError(
                f"{file}, line {row.line}: {row['path']!r} is {label!r} here and "
                f"{classes[path]!r} further up. Keep one of the two rows."
            )
    return classes


def _read_answers(file: Path) -> tuple[dict[str, str], set[str]]:
    """Path -> label, and the labels whose status is old."""
    rows = [row for row in read_table(file, ("path", "label", "status")) if row["label"]]
    answers: dict[str, str] = {}
    for row in rows:
        label = _spelling(row["label"])
        if answers.setdefault(path_key(row["path"]), label) != label:
            raise UserError(
                f"{file}, line {row.line}: {row['path']!r} has a second, different assignment. "
                "Predict one folder at a time, so that each path is one image."
            )
    return answers, {_spelling(row["label"]) for row in rows if row["status"].lower() == "old"}


def _old_classes(model: Path) -> set[str]:
    return {_spelling(c.label) for c in ModelCard.load(model).clusters if c.status == "old"}


def _spelling(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())  # macOS decomposes folder names


def _align(
    answers: dict[str, str], classes: dict[str, str], file: Path, truth: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """Make the two files' paths meet, where one starts them from a higher folder."""
    if not answers.keys().isdisjoint(classes):
        return answers, classes
    ours, theirs = _shared_folder(answers), _shared_folder(classes)
    if f"/{ours}".endswith(f"/{theirs}") or f"/{theirs}".endswith(f"/{ours}"):
        found = {path.removeprefix(ours): label for path, label in answers.items()}
        true = {path.removeprefix(theirs): label for path, label in classes.items()}
        if not found.keys().isdisjoint(true):
            return found, true
    examples = [repr(min(paths)) if paths else "no rows" for paths in (answers, classes)]
    raise UserError(
        f"No image is in both files: {file} has {examples[0]}, and {truth} has {examples[1]}. "
        "Give the truth for these images, with paths relative to the same folder."
    )


def _shared_folder(paths: Iterable[str]) -> str:
    """The folders that every path starts with, up to and with the last slash."""
    start = posixpath.commonprefix(list(paths))
    return start[: start.rfind("/") + 1]


def _left_out(paths: set[str], reason: str) -> list[str]:
    if not paths:
        return []
    return [f"Images left out for having {reason}: {len(paths):,}, such as {min(paths)!r}."]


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


def _score(
    classes: list[str], labels: list[str], old: set[str], notes: Iterable[str]
) -> Evaluation:
    ids = {name: id for id, name in enumerate(sorted({*classes, *labels, *old}))}
    truth, found = (np.array([ids[name] for name in names]) for names in (classes, labels))
    is_old, called_old = (np.isin(of, [ids[name] for name in old]) for of in (truth, found))

    correct = is_old & (truth == found)
    free = ~is_old & ~called_old
    correct[free] = matched(truth[free], found[free])
    return Evaluation(
        matched=matched_accuracy(truth, found, is_old),
        pinned=Accuracy.of(correct, is_old),
        images=len(truth),
        old_images=int(is_old.sum()),
        classes=len(set(classes)),
        labels_used=len(set(labels)),
        notes=tuple(notes),
    )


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


def _print_row(name: str, figures: Iterable[float]) -> None:
    cells = ("-" if math.isnan(figure) else f"{figure:.1f}" for figure in figures)
    print(f"{name:<30}" + "".join(f"{cell:>7}" for cell in cells))


def to_json(evaluation: Evaluation, benchmark: str | None = None) -> str:
    """The same as `show`, with fractions for percentages and null for a share of no images."""

    def shares(values: Iterable[float]) -> Mapping[str, float | None]:
        pairs = zip(Accuracy._fields, values, strict=True)
        return {name: None if math.isnan(value) else round(value, 6) for name, value in pairs}

    content = vars(evaluation) | {
        "matched": shares(evaluation.matched),
        "pinned": shares(evaluation.pinned),
    }
    if benchmark is not None:
        content["published"] = {
            method: shares(figure / 100 for figure in figures)
            for method, figures in published(benchmark).items()
        }
    return json.dumps(content, indent=2)
