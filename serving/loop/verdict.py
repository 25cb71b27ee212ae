"""What `newkind compare` prints: its tables, and whether the new model passes, in words."""

import shlex
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from newkind.core.errors import UserError
from newkind.serving.loop.compare import AnswerChanges, ModelAnswers
from newkind.serving.loop.regression import MIN_IMAGES, PairedScore, total, worse_classes

MOVES_SHOWN = 10

ClassScores = Mapping[str, PairedScore]


class GateResult(NamedTuple):
    findings: list[str]  # sentences
    failures: list[str]  # the reasons to refuse the new model; none if it passes

    def __str__(self) -> str:
        if self.failures:
            verdict = f"Verdict: do not promote the new model: {'; '.join(self.failures)}."
        else:
            verdict = "Verdict: the new model passes."
        return "\n".join([*self.findings, verdict])


def judge(
    changes: AnswerChanges, scores: ClassScores, max_changed: float, accepted: Collection[str] = ()
) -> GateResult:
    """`scores` is empty if there are no true labels. `accepted` classes may get worse."""
    if scores:
        findings, failures = judge_accuracy(scores, accepted)
    else:
        findings = ["With no true labels, a change may be for better or worse. Give --truth."]
        failures = []
    if not changes.share <= max_changed:
        failures.append(
            f"{changes.share:.1%} of the answers change, more than --max-changed {max_changed:g}"
        )
    return GateResult(findings, failures)


def judge_accuracy(scores: ClassScores, accepted: Collection[str] = ()) -> GateResult:
    for name in accepted:
        if name not in scores:
            raise UserError(f"--accept-worse {name!r}: the table above has no such class.")
    findings = [_overall(total(list(scores.values())))]
    failures = []

    judged = [score for name, score in scores.items() if name not in accepted]
    if judged and total(judged).is_worse():
        failures.append("it is worse overall" + (", accepted classes apart" if accepted else ""))

    worse = _worse(scores)
    for name in worse:
        score = scores[name]
        findings.append(
            f"Clearly worse{' (accepted)' if name in accepted else ''}: {name}, from "
            f"{score.right_before:,} to {score.right_after:,} right of {score.images:,} "
            f"({_points(score)})."
        )
    refused = [name for name in worse if name not in accepted]
    if refused:
        flags = " ".join(f"--accept-worse {shlex.quote(name)}" for name in refused)
        findings.append(f"If you can accept that, add: {flags}")
        failures.append(f"it is clearly worse on {', '.join(refused)}")
    if not worse:
        findings.append("No class is clearly worse.")

    too_small = sum(score.images < MIN_IMAGES for score in scores.values())
    if too_small:
        findings.append(
            f"Classes with under {MIN_IMAGES} images, too few to show a loss: "
            f"{too_small:,} of {len(scores):,}."
        )
    return GateResult(findings, failures)


def print_tables(
    old: ModelAnswers, new: ModelAnswers, changes: AnswerChanges, scores: ClassScores
) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    models = Table("", "Model", "Clusters in use", "Called new", "Unfamiliar", box=None)
    for title, answers in (("old", old), ("new", new)):
        in_use = f"{answers.clusters_in_use} of {len(answers.card.clusters)}"
        shares = f"{answers.new_share:.1%}", f"{answers.unfamiliar_share:.1%}"
        models.add_row(title, answers.card.id, in_use, *shares)
    console.print(models)
    console.print(
        f"\nChanged answers: {changes.share:.1%} "
        f"({changes.moves.total():,} of {changes.images:,} images)"
    )
    if changes.renamed:
        console.print(f"{changes.renamed:,} more are in a class that was only renamed or merged.")
    if changes.moves:
        moves = Table("From", "To", "Images", box=None)
        for (before, after), count in changes.moves.most_common(MOVES_SHOWN):
            moves.add_row(before, after, f"{count:,}")
        console.print(moves)
    if scores:
        console.print()
        console.print(_accuracy_table(scores))
    console.print()


def _accuracy_table(scores: ClassScores) -> Table:
    table = Table("Accuracy", "Images", "Old", "New", "", box=None)

    def add_row(name: str, score: PairedScore, is_worse: bool) -> None:
        before = f"{score.right_before / score.images:.1%}"
        after = f"{score.right_after / score.images:.1%}"
        table.add_row(name, f"{score.images:,}", before, after, "worse" if is_worse else "")

    overall = total(list(scores.values()))
    add_row("all classes", overall, overall.is_worse())
    worse = _worse(scores)
    for name, score in scores.items():
        add_row(name, score, name in worse)
    return table


def _worse(scores: ClassScores) -> list[str]:
    names = list(scores)
    return [names[position] for position in worse_classes(list(scores.values()))]


def _overall(score: PairedScore) -> str:
    if score.is_worse():
        words = "worse"
    elif score.is_better():
        words = "better"
    else:
        words = "not clearly better or worse"
    return f"Overall, the new model is {words}: {_points(score)}."


def _points(score: PairedScore) -> str:
    low, high = score.interval()
    return f"{100 * score.change:+.1f} points, 95% interval {100 * low:+.1f} to {100 * high:+.1f}"
