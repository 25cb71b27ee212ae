"""Accuracy by epoch, as in DeGCD's Figure 1. The truth is read here, and only for the log."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from newkind.core.errors import UserError
from newkind.core.tables import path_key
from newkind.runs.accuracy import matched_accuracy
from newkind.runs.training_set import TrainingSet
from newkind.runs.truth import read_truth
from newkind.trainer.data.feed import Feed
from newkind.trainer.model.network import Student
from newkind.trainer.passes import nearest_prototypes
from newkind.trainer.runtime.distributed import World


def accuracy_log(
    file: str | None, data: TrainingSet, feed: Feed, student: Student, world: World
) -> Callable[[], dict[str, float | None]]:
    """A function that all ranks call together. With no truth file it returns nothing."""
    if file is None:
        return dict
    truth = world.on_main(lambda: read_truth(Path(file).expanduser()))
    rows = data.pile(feed.rows)
    own = [truth.get(path_key(data.dataset.path(row))) for row in rows.tolist()]
    rows = rows[[name is not None for name in own]]
    names = [name for part in world.all_gather_object(own) for name in part if name is not None]
    if not names:
        raise UserError(
            f"evaluation.truth, {file}, names none of the unlabelled images. "
            "Its paths must be relative to the unlabelled folder."
        )
    is_old = np.isin(names, [cluster.label for cluster in data.known if cluster.status == "old"])

    def measure() -> dict[str, float | None]:
        found = world.all_gather_object(nearest_prototypes(student, feed.centre_views(rows), world))
        shares = matched_accuracy(np.array(names), np.concatenate(found), is_old)._asdict()
        return {f"accuracy_{k}": None if math.isnan(v) else v for k, v in shares.items()}

    return measure
