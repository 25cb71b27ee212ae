"""`assignments.csv`: each item of the pile, with the class that the model or a person gave it."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from newkind.core.answers import assess, for_answers, rank
from newkind.core.boxes import split_name
from newkind.core.card import ModelCard
from newkind.core.tables import write_table
from newkind.runs.decisions import JUNK
from newkind.runs.results import Block, Results
from newkind.runs.reviewed import Reviewed

COLUMNS = ("path", "cluster", "label", "status", "confidence")  # what a model alone can fill
BOX_COLUMNS = ("x", "y", "width", "height")

_WRITTEN = re.compile(r"was (?P<cluster>\d{1,9})/(?P<image>[0-9a-f]{6})/(?P<label>.*)", re.DOTALL)

Source = Literal["model", "person"]


class Assignment(NamedTuple):
    path: str  # a box's ends in `#xywh=...`: see `core.boxes.split_name`
    row: int  # in the shards
    cluster: int
    label: str
    status: str
    confidence: float
    source: Source = "model"
    round: int = 1  # the round that the item came with. Two rounds may use the same path
    digest: int = 0  # of the original file's bytes
    group: int = -1  # equal for the frames of a burst, or the copies of a photo
    set_aside: bool = False  # in the test set
    fresh: bool = False  # and was so before this round was trained
    unfamiliar: bool = False  # unlike every class that the model has. Never so once decided

    @property
    def junk(self) -> bool:
        return self.label == JUNK and self.status == "new"


class Written(NamedTuple):
    """The last column: what a row said when it was written, by which an import sees its edits."""

    cluster: int
    image: str  # the last digits of its digest
    label: str

    @classmethod
    def of(cls, assignment: Assignment) -> Self:
        return cls(assignment.cluster, _short(assignment.digest), assignment.label)

    @classmethod
    def parse(cls, cell: str) -> Self | None:
        found = _WRITTEN.fullmatch(cell)
        return cls(int(found["cluster"]), found["image"], found["label"]) if found else None

    def is_of(self, digest: int) -> bool:
        return self.image == _short(digest)

    def __str__(self) -> str:
        return f"was {self.cluster}/{self.image}/{self.label}"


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


def sort_blocks(
    results: Results, card: ModelCard, reviewed: Reviewed | None, *, earlier: bool = False
) -> Iterator[Sorted]:
    """The model's answers, overruled by review's. `earlier` adds the items of earlier rounds."""
    index = {cluster.id: at for at, cluster in enumerate(card.clusters)}
    by_label = {cluster.label: at for at, cluster in enumerate(card.clusters)}
    of_prototype = [
        index.get(c.id, by_label.get(c.label, -1)) for c in card.without_head().clusters
    ]
    for block in results.blocks(earlier=earlier):
        scores = results.scores(block.pooled)
        best, confidences = rank(card, block.pooled, scores, 2)
        found = Sorted(
            block,
            cluster=best[:, 0].copy(),
            rival=best[:, -1].copy(),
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


def assignments_of(
    results: Results,
    blocks: Iterable[Sorted],
    card: ModelCard,
    *,
    labelled: bool = False,
    set_aside: Collection[int] = (),
) -> Iterator[Assignment]:
    """The blocks' items of the pile; or with `labelled`, the others."""
    for found in blocks:
        block = found.block
        rows = block.images["row"].tolist()
        digests = block.images["digest"].tolist()
        rounds = results.round_of(block.images["row"]).tolist()
        unfamiliar = ~found.by_person & (found.given < 0)
        if unfamiliar.any() and not labelled:
            assessment = assess(card, block.pooled, results.scores(block.pooled))
            unfamiliar &= for_answers(card, assessment, found.cluster).unfamiliar
        for at in np.flatnonzero((found.given >= 0) == labelled).tolist():
            cluster = card.clusters[found.given[at] if labelled else found.cluster[at]]
            yield Assignment(
                path=block.paths[at],
                row=rows[at],
                cluster=cluster.id,
                label=cluster.label,
                status=cluster.status,
                confidence=1.0 if labelled else float(found.confidence[at]),
                source="person" if labelled or found.by_person[at] else "model",
                round=rounds[at],
                digest=digests[at],
                group=int(block.groups[at]),
                set_aside=digests[at] in set_aside,
                fresh=digests[at] in results.test_digests,
                unfamiliar=bool(unfamiliar[at]),
            )


def write_rows(file: Path, assignments: Iterable[Assignment]) -> None:
    """In order of path. The columns of a box are there only if some item has one."""
    ordered = sorted(assignments)
    has_boxes = any(split_name(assignment.path)[1] for assignment in ordered)
    box_columns = BOX_COLUMNS if has_boxes else ()

    def cells(item: Assignment) -> tuple[object, ...]:
        path, box = split_name(item.path)
        answer = (item.cluster, item.label, item.status, f"{item.confidence:.4f}", item.source)
        box_cells = box or ("",) * len(box_columns)
        return (path, *answer, *box_cells, str(item.unfamiliar).lower(), str(Written.of(item)))

    write_table(
        file, (*COLUMNS, "source", *box_columns, "unfamiliar", "written"), map(cells, ordered)
    )


def _short(digest: int) -> str:
    return f"{digest:016x}"[-6:]
