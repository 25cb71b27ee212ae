"""Accuracy by epoch, as in DeGCD's Figure 1. The truth is read here, and only for the log."""

import math
from pathlib import Path

import numpy as np

from ..serving.errors import UserError
from ..serving.tables import path_key
from .clustering.accuracy import Accuracy, matched_accuracy
from .evaluate import read_truth
from .job import Job
from .model.network import Student
from .passes import nearest_prototypes


class AccuracyWatch:
    """All ranks call it together. With no `evaluation.truth` it does nothing."""

    def __init__(self, job: Job) -> None:
        self._job, self._rows = job, job.pile()
        self._truth: np.ndarray | None = None
        if (file := job.config.evaluation.truth) is None:
            return
        truth = job.ranks.first(lambda: read_truth(Path(file).expanduser()))
        names = [truth.get(path_key(job.dataset.path(row))) for row in self._rows.tolist()]
        self._rows = self._rows[[name is not None for name in names]]
        everyone = [name for part in job.ranks.collect(names) for name in part if name is not None]
        if not everyone:
            raise UserError(
                f"evaluation.truth, {file}, names none of the unlabelled images. "
                "Its paths must be relative to the unlabelled folder."
            )
        old = [cluster.label for cluster in job.roster.known if cluster.status == "old"]
        self._truth, self._is_old = (
            np.unique(everyone, return_inverse=True)[1],
            np.isin(everyone, old),
        )

    def __call__(self, student: Student) -> dict[str, float | None]:
        if self._truth is None:
            return {}
        own = nearest_prototypes(self._job, student, self._rows)
        found = np.concatenate(self._job.ranks.collect(own))
        shares = zip(
            Accuracy._fields, matched_accuracy(self._truth, found, self._is_old), strict=True
        )
        return {f"accuracy_{name}": None if math.isnan(share) else share for name, share in shares}
