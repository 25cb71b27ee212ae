"""The test set that was set aside in a run, as images and true labels for `newkind compare`."""

from pathlib import Path
from typing import NamedTuple

from newkind.core.card import FOLDER
from newkind.core.errors import UserError
from newkind.runs.results import Results
from newkind.runs.run import Run
from newkind.serving.items import ItemToPredict


class SetAside(NamedTuple):
    run: Path
    items: list[ItemToPredict]
    truth: dict[str, str]  # by the item's path
    trained_on: int  # items that were set aside only after the run was trained

    def describe(self) -> str:
        text = f"Comparing on the {len(self.items):,} labelled items of the test set of {self.run}."
        if self.trained_on:
            text += (
                f" Its training saw {self.trained_on:,} of them before they were set aside, so its "
                "accuracy may be too high. The next round will not train on them."
            )
        return text


def find_test_set(*models: Path) -> SetAside:
    """From the first of the models that belongs to a run with a test set."""
    for model in models:
        folder = model.parent if model.name == FOLDER and not Results.exist(model) else model
        if Results.exist(folder):
            found = _test_set_of(Run(folder))
            if found.items:
                return found
    raise UserError(
        "There are no images to compare on. Give image files or folders. Or set a test set aside "
        "with `newkind dataset RUN --test 0.2`, label its items in review, and give that run here."
    )


def _test_set_of(run: Run) -> SetAside:
    """Only what a person labelled counts: a model's own predictions are no truth."""
    everything = [*run.assignments(quiet=True), *run.assignments(labelled=True)]
    chosen = [a for a in everything if a.set_aside and a.source == "person" and not a.junk]
    items = []
    truth = {}
    for assignment in chosen:
        if run.images is None:
            raise UserError(
                f"The shards of {run.folder} are gone, and its test set was in them. Restore "
                "them, or give images and --truth."
            )
        path = f"round {assignment.round}/{assignment.path}"  # rounds may use the same path
        items.append(ItemToPredict(path, run.images.read(assignment.row)))
        truth[path] = assignment.label
    trained_on = sum(not assignment.fresh for assignment in chosen)
    return SetAside(run.folder, items, truth, trained_on)
