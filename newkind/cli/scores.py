"""Printing what `evaluate` measured."""

import json
import math
from collections.abc import Iterable

from rich.console import Console
from rich.table import Column, Table

from newkind.runs.accuracy import Accuracy
from newkind.runs.evaluate import Accuracies, Evaluation
from newkind.runs.published import SETTING, published

CLASSES_SHOWN = 50
_NO_WRAPPING = 10_000  # characters a line: a long class name must not be cut


def show_accuracy(evaluation: Evaluation, benchmark: str | None = None) -> None:
    """Print the accuracies in percent, above the papers' figures for `benchmark`."""
    new_images = evaluation.images - evaluation.old_images
    print(
        f"{evaluation.images:,} images ({evaluation.old_images:,} old, {new_images:,} new) "
        f"of {evaluation.classes:,} classes, sorted under {evaluation.labels_used:,} labels"
    )
    if evaluation.undecided:
        print(f"\nThe model alone, on the {evaluation.undecided.images:,} that nobody decided:")
        _show_rows(_percent_rows(evaluation.undecided))
    print()
    if evaluation.decided_images:
        print(f"All images, with the {evaluation.decided_images:,} that a person decided:")
    _show_rows(_percent_rows(evaluation))
    if benchmark is not None:
        print(f"\nPublished for {benchmark}, not measured here ({SETTING}):")
        _show_rows(published(benchmark).items())
    for note in evaluation.notes:
        print(f"\n{note}")


def show_classes(evaluation: Evaluation) -> None:
    """Print each class's precision and recall, and the main confusions."""
    classes = _table(["Class", "Status", "Found as"], ["Images", "Precision", "Recall"])
    for score in evaluation.per_class[:CLASSES_SHOWN]:
        precision = "-" if score.precision is None else f"{100 * score.precision:.1f}"
        numbers = f"{score.images:,}", precision, f"{100 * score.recall:.1f}"
        classes.add_row(score.name, score.status, score.label or "-", *numbers)
    print()
    _show(classes)
    hidden = evaluation.classes - CLASSES_SHOWN
    if hidden > 0:
        print(f"{hidden:,} more have a higher recall. --json lists them all.")

    confusions = _table(["Confused class", "Labelled as"], ["Images"])
    for confusion in evaluation.confusions:
        label = confusion.label
        if confusion.taken_for not in (None, label):
            label += f" ({confusion.taken_for})"
        confusions.add_row(confusion.name, label, f"{confusion.images:,}")
    if evaluation.confusions:
        print()
        _show(confusions)


def to_json(evaluation: Evaluation, benchmark: str | None = None) -> str:
    """All of it, with fractions for percentages and null for a share of no images."""
    content = vars(evaluation) | _json_accuracies(evaluation)
    content["undecided"] = evaluation.undecided and _json_accuracies(evaluation.undecided)
    content["per_class"] = [score._asdict() for score in evaluation.per_class]
    content["confusions"] = [confusion._asdict() for confusion in evaluation.confusions]
    if benchmark is not None:
        content["published"] = {
            method: _json_shares(figure / 100 for figure in figures)
            for method, figures in published(benchmark).items()
        }
    return json.dumps(content, indent=2)


def _json_accuracies(scores: Evaluation | Accuracies) -> dict[str, object]:
    return {
        "images": scores.images,
        "matched": _json_shares(scores.matched),
        "pinned": _json_shares(scores.pinned),
    }


def _json_shares(shares: Iterable[float]) -> dict[str, float | None]:
    named = zip(Accuracy._fields, shares, strict=True)
    return {name: None if math.isnan(share) else round(share, 6) for name, share in named}


def _percent_rows(scores: Evaluation | Accuracies) -> list[tuple[str, list[float]]]:
    return [
        ("one Hungarian match", [100 * share for share in scores.matched]),
        ("old classes pinned to names", [100 * share for share in scores.pinned]),
    ]


def _show_rows(rows: Iterable[tuple[str, Iterable[float]]]) -> None:
    table = _table([Column("Accuracy, %", min_width=30)], ["All", "Old", "New"])
    for name, figures in rows:
        table.add_row(name, *("-" if math.isnan(f) else f"{f:.1f}" for f in figures))
    _show(table)


def _table(texts: Iterable[str | Column], numbers: Iterable[str]) -> Table:
    number_columns = [Column(title, justify="right", min_width=5) for title in numbers]
    return Table(*texts, *number_columns, box=None, pad_edge=False)


def _show(table: Table) -> None:
    Console(width=_NO_WRAPPING, highlight=False, markup=False, emoji=False).print(table)
