"""`assignments.csv`: the model's answer for each image of the pile."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from newkind.core.answers import decide
from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import write_table
from newkind.runs.results import Results

FILE = "assignments.csv"
COLUMNS = ("path", "cluster", "label", "status", "confidence")


class Assignment(NamedTuple):
    path: str
    row: int  # in the shards
    cluster: int
    label: str
    status: str
    confidence: float


def open_run(run: Path) -> tuple[Results, ModelCard]:
    """A finished run's results, and its model's card with the names given so far."""
    results, card = Results(run), ModelCard.load(run)
    ids = [[cluster.id for cluster in of.clusters] for of in (results.summary, card)]
    if card.run_id != results.summary.run_id or ids[0] != ids[1]:
        raise UserError(
            f"The model in {run} comes from another run than its results do. "
            "Run `newkind export RUN` on that folder."
        )
    return results, card


def assign(results: Results, card: ModelCard) -> Iterator[Assignment]:
    """Every unlabelled image, in the order of `results.blocks()`."""
    for block in results.blocks():
        pile = np.flatnonzero(block.images["label"] < 0)
        embeddings = block.pooled[pile]
        answers = decide(card, embeddings, embeddings @ results.prototypes.T, alternatives=0)
        rows = block.images["row"][pile].tolist()
        for index, row, a in zip(pile.tolist(), rows, answers, strict=True):
            yield Assignment(block.paths[index], row, a.cluster, a.label, a.status, a.confidence)


def write_assignments(results: Results, card: ModelCard) -> None:
    rows = (
        (a.path, a.cluster, a.label, a.status, f"{a.confidence:.4f}")
        for a in sorted(assign(results, card))
    )
    write_table(results.run / FILE, COLUMNS, rows)
