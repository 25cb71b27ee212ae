"""`assignments.csv`: each item of the pile, with the class that the model or a person gave it."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from newkind.core.answers import rank
from newkind.core.boxes import split_name
from newkind.core.card import Cluster, ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import write_table
from newkind.runs.decisions import JUNK, DecisionLog, Standing
from newkind.runs.results import Block, Results
from newkind.runs.reviewed import Reviewed, as_published
from newkind.runs.staging import complete

FILE = "assignments.csv"
COLUMNS = ("path", "cluster", "label", "status", "confidence")  # what a model alone can fill
BOX_COLUMNS = ("x", "y", "width", "height")

Source = Literal["model", "person"]

log = logging.getLogger(__name__)


class Assignment(NamedTuple):
    path: str  # a box's ends in `#xywh=...`: see `core.boxes.split_name`
    row: int  # in the shards
    cluster: int
    label: str
    status: str
    confidence: float
    source: Source = "model"

    @property
    def junk(self) -> bool:
        return self.label == JUNK and self.status == "new"


@dataclass(frozen=True)
class Sorted:
    """A block with its answers, labelled images included. Indices are into `card.clusters`."""

    block: Block
    cluster: np.ndarray
    rival: np.ndarray  # the runner-up; the cluster itself if there is no other
    confidence: np.ndarray
    by_person: np.ndarray  # decided in review
    given: np.ndarray  # a labelled image's class, as corrected in review; -1 in the pile
    scores: np.ndarray  # [n, K] higher is closer


def open_run(run: Path) -> tuple[Results, ModelCard]:
    """A finished run's results, and its model's card with all that was named and published."""
    results, card = Results(run), ModelCard.load(run)
    ids = [[c.id for c in of.clusters] for of in (results.summary, card.without_head())]
    if card.run_id != results.summary.run_id or ids[0] != ids[1]:
        raise UserError(
            f"The model in {run} comes from another run than its results do. "
            "Run `newkind export RUN` on that folder."
        )
    complete(run, card.id)
    return results, as_published(card, results)


def sort_blocks(results: Results, card: ModelCard, reviewed: Reviewed | None) -> Iterator[Sorted]:
    index = {cluster.id: at for at, cluster in enumerate(card.clusters)}
    by_label = {cluster.label: at for at, cluster in enumerate(card.clusters)}
    of_prototype = [
        index.get(c.id, by_label.get(c.label, -1)) for c in card.without_head().clusters
    ]
    for block in results.blocks():
        scores = block.pooled @ results.prototypes.T
        best, confidences = rank(card, block.pooled, scores, 2)
        found = Sorted(
            block,
            cluster=best[:, 0].copy(),
            rival=best[:, -1],
            confidence=confidences[:, 0],
            by_person=np.zeros(len(best), bool),
            given=np.array([*of_prototype, -1])[block.images["label"]],
            scores=card.head.scores(block.pooled) if card.head else scores,
        )
        if reviewed:
            places, verdicts = reviewed.among(block.images["row"])
            for name in ("cluster", "rival", "confidence", "by_person"):
                getattr(found, name)[places] = verdicts[name]
            np.copyto(found.given, found.cluster, where=found.by_person & (found.given >= 0))
        yield found


def assign(results: Results, card: ModelCard, *, labelled: bool = False) -> Iterator[Assignment]:
    """Every item of the pile as last published, in the order of `results.blocks()`.

    With `labelled`, the labelled items instead, with any label that was corrected in review.
    """
    reviewed = Reviewed.load(results)
    standing = DecisionLog(results.run, card.run_id).standing()
    if not labelled and not is_published(standing, reviewed):
        log.warning(
            "%s has decisions that are not published, and so are left out. To use them, run "
            "`newkind review %s --publish` first.",
            *[results.run] * 2,
        )
    return assignments_of(sort_blocks(results, card, reviewed), card.clusters, labelled=labelled)


def is_published(standing: Standing, reviewed: Reviewed | None) -> bool:
    """Whether the run's files show the review as it stands."""
    return reviewed.edition.step == standing.step if reviewed else standing.undo is None


def assignments_of(
    blocks: Iterable[Sorted], clusters: tuple[Cluster, ...], *, labelled: bool = False
) -> Iterator[Assignment]:
    for found in blocks:
        paths, rows = found.block.paths, found.block.images["row"].tolist()
        for at in np.flatnonzero((found.given >= 0) == labelled).tolist():
            c = clusters[found.given[at] if labelled else found.cluster[at]]
            source: Source = "person" if labelled or found.by_person[at] else "model"
            confidence = 1.0 if labelled else float(found.confidence[at])
            yield Assignment(paths[at], rows[at], c.id, c.label, c.status, confidence, source)


def write_assignments(results: Results, card: ModelCard) -> None:
    """Write the file in place. `review.publish` also keeps edits, and the model in step."""
    write_rows(results.run / FILE, assign(results, card))


def write_rows(file: Path, assignments: Iterable[Assignment]) -> None:
    ordered = sorted(assignments)
    boxed = any(split_name(a.path)[1] for a in ordered)

    def cells(a: Assignment) -> tuple[object, ...]:
        path, box = split_name(a.path)
        row = (path, a.cluster, a.label, a.status, f"{a.confidence:.4f}", a.source)
        return (*row, *(box or [""] * len(BOX_COLUMNS))) if boxed else row

    write_table(file, (*COLUMNS, "source", *BOX_COLUMNS * boxed), map(cells, ordered))
