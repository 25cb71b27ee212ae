"""Which of a run's items an export takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from newkind.core.errors import UserError
from newkind.runs.assignments import Assignment
from newkind.runs.exports.splits import Split, related_items, split_by_class
from newkind.runs.run import Run


class ExportOptions(BaseModel, frozen=True, extra="forbid"):
    """Each field is a flag of `sort` and `dataset`, and a keyword of their Python calls."""

    this_round: bool = False
    with_labelled: bool = False
    checked: bool = False
    min_confidence: float = Field(default=0, ge=0, le=1)
    validation: float = Field(default=0, ge=0, lt=1)
    test: float = Field(default=0, ge=0, lt=1)
    labelled: str | Path | None = None  # where that folder is, if it has moved
    unlabelled: str | Path | None = None
    from_shards: bool = False

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "ExportOptions":
        try:
            options = cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = str(problem["loc"][0]).replace("_", "-")
            raise UserError(f"--{flag} is {problem['input']!r}: {problem['msg']}.") from None
        if options.validation + options.test >= 1:
            raise UserError("--validation and --test leave nothing to train on. Give less.")
        return options

    @property
    def is_for_training(self) -> bool:
        return bool(self.checked or self.min_confidence or self.validation or self.test)


class SelectedItem(NamedTuple):
    assignment: Assignment
    labelled: bool  # it came with `--labelled`, not with the pile
    split: Split | None = None  # None in an export that is not split


@dataclass(frozen=True)
class ExportSelection:
    items: list[SelectedItem]  # the pile and then the labelled items, each by round and path
    junk: int  # left out as junk
    unsure: int  # left out by `checked` or `min_confidence`
    to_set_aside: Sequence[int] = ()  # rows that join the test set, whether exported or not

    @property
    def statuses(self) -> dict[str, str]:
        """Each label in use, in order, and whether it is old or new."""
        found = {item.assignment.label: item.assignment.status for item in self.items}
        return dict(sorted(found.items()))


def listed(run: Run, *, labelled: bool, this_round: bool) -> list[SelectedItem]:
    """One side's items with their labels now, by round and then as in `assignments.csv`."""
    assignments = sorted(run.assignments(labelled=labelled, this_round=this_round))
    assignments.sort(key=lambda assignment: assignment.round)
    return [SelectedItem(assignment, labelled) for assignment in assignments]


def select(run: Run, options: ExportOptions, *, with_junk: bool) -> ExportSelection:
    """Filter and split. A run that has a test set is always split, so nobody trains on that."""
    pile = listed(run, labelled=False, this_round=False)
    everything = pile + listed(run, labelled=True, this_round=False)
    first_round = last_round(run) if options.this_round else 1
    with_labelled = options.with_labelled or options.labelled is not None
    with_junk = with_junk and not options.is_for_training

    items = []
    junk = unsure = 0
    for item in everything:
        if item.assignment.round < first_round or (item.labelled and not with_labelled):
            continue
        if item.assignment.junk and not with_junk:
            junk += 1
        elif _is_sure_enough(item.assignment, options):
            items.append(item)
        else:
            unsure += 1
    if unsure and not items:
        raise UserError(
            f"None of the {unsure:,} items is left after --checked and --min-confidence. Check "
            "some in `newkind review`, ask for less confidence, or add --with-labelled."
        )

    assignments = [item.assignment for item in everything]
    if not (options.validation or options.test or any(a.set_aside for a in assignments)):
        return ExportSelection(items, junk, unsure)
    splits = split_by_class(
        related_items(assignments),
        exported={item.assignment.row for item in items},
        validation=options.validation,
        test=options.test,
    )
    items = [item._replace(split=splits[item.assignment.row]) for item in items]
    to_set_aside = [a.row for a in assignments if splits[a.row] == "test" and not a.set_aside]
    return ExportSelection(items, junk, unsure, to_set_aside)


def last_round(run: Run) -> int:
    return len(run.results.summary.earlier) + 1


def _is_sure_enough(assignment: Assignment, options: ExportOptions) -> bool:
    if assignment.source == "person":
        return True
    return not options.checked and assignment.confidence >= options.min_confidence
