"""`results/reviewed.npz`: what review last published, which outranks the trained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from newkind.core.atomic import replacing
from newkind.core.card import Calibration, Cluster, ModelCard
from newkind.core.errors import UserError
from newkind.core.versions import parse_versioned
from newkind.runs.files import REVIEWED
from newkind.runs.results import Results

FORMAT_VERSION = 1

VERDICT_FIELDS = np.dtype(
    [
        ("row", np.int64),
        ("cluster", np.int32),  # an index into the model's clusters
        ("rival", np.int32),  # the runner-up, likewise
        ("confidence", np.float32),
        ("by_person", np.bool_),
    ]
)


class Edition(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    run_id: str
    step: int  # of review.sqlite
    graph_clusters: tuple[Cluster, ...]  # one a prototype, with their names
    head_clusters: tuple[Cluster, ...] = ()  # empty while the trained prototypes still answer
    head_calibration: Calibration = Calibration()
    rejections: str = ""  # their checksum, if there are any


@dataclass(frozen=True)
class Reviewed:
    edition: Edition
    verdicts: np.ndarray  # VERDICT_FIELDS, by row. The model answers for a row that is not here
    head: np.ndarray  # [K, D + 1] weights, and the bias last

    @classmethod
    def load(cls, results: Results) -> Self | None:
        file = results.run / REVIEWED
        if not file.exists():
            return None
        try:
            with np.load(file) as arrays:
                edition = parse_versioned(Edition, arrays["edition"].tobytes(), file)
                reviewed = cls(edition, arrays["verdicts"], arrays["head"])
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise UserError(
                f"{file} is damaged. Delete it and run `newkind review RUN --publish`: your "
                "decisions are kept elsewhere."
            ) from error
        return reviewed if edition.run_id == results.summary.run_id else None

    def save(self, run: Path) -> None:
        edition = np.frombuffer(self.edition.model_dump_json().encode(), np.uint8)
        with replacing(run / REVIEWED) as aside, aside.open("wb") as file:
            np.savez(file, edition=edition, verdicts=self.verdicts, head=self.head)

    def applied_to(self, card: ModelCard) -> ModelCard:
        """`card` with these names, and with this head if there is one."""
        edition = self.edition
        card = card.without_head().model_copy(update={"clusters": edition.graph_clusters})
        if not edition.head_clusters:
            return card
        weights = self.head[:, :-1]
        bias = self.head[:, -1]
        return card.with_head(weights, bias, edition.head_clusters, edition.head_calibration)

    def among(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places in `rows` that have a verdict, and those verdicts."""
        at = np.searchsorted(self.verdicts["row"], rows)
        inside = np.flatnonzero(at < len(self.verdicts))
        places = inside[self.verdicts["row"][at[inside]] == rows[inside]]
        return places, self.verdicts[at[places]]


def as_published(card: ModelCard, results: Results) -> ModelCard:
    """A freshly exported card, with whatever review has published for this run."""
    reviewed = Reviewed.load(results)
    return reviewed.applied_to(card) if reviewed else card
