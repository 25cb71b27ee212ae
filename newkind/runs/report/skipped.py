"""What the report says of the files that were not used. Only images are named in it."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from newkind.core.boxes import split_name
from newkind.core.images import EXTENSIONS
from newkind.core.tables import read_table
from newkind.datasets.dataset import Dataset
from newkind.datasets.sources import extension
from newkind.runs.files import SKIPPED
from newkind.runs.sharing import SharedNames, shared_text

_USUAL_EXTENSION = re.compile(r"\.[a-z0-9]{1,4}")  # a longer one may be part of a name


class SkippedFiles(NamedTuple):
    images: list[tuple[str, str]]  # name and reason
    others: Counter[str]  # by extension

    @property
    def total(self) -> int:
        return len(self.images) + self.others.total()


def skipped_files(run: Path, dataset: Dataset | None) -> SkippedFiles:
    if (run / SKIPPED).is_file():
        rows = [(r["path"], r["reason"]) for r in read_table(run / SKIPPED, ("path", "reason"))]
    else:
        rows = list(dataset.skipped) if dataset is not None else []

    shared_name = SharedNames(path for path, _ in rows)
    skipped = SkippedFiles([], Counter())
    for path, reason in rows:
        name = shared_name(path)
        kind = extension(split_name(name)[0])
        if kind in EXTENSIONS:
            skipped.images.append((name, shared_text(reason)))
        else:
            skipped.others[kind if _USUAL_EXTENSION.fullmatch(kind) else "other"] += 1
    return skipped
