"""The names that the report suggests for unnamed clusters and for candidates."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.features.vectors import Indices
from newkind.runs.assignments import sort_blocks
from newkind.runs.names import is_unnamed
from newkind.runs.results import Results
from newkind.runs.reviewed import Reviewed
from newkind.runs.sharing import shared_text
from newkind.runs.words import open_words
from newkind.words.naming import CLASS_SAMPLE, centre_of


class Suggestions(NamedTuple):
    by_label: dict[str, list[str]]
    by_candidate: dict[int, list[str]]  # counted from 1
    note: str | None = None  # why there are none, in a run that has words


def suggest_names(
    results: Results, card: ModelCard, reviewed: Reviewed | None, candidates: Sequence[Indices]
) -> Suggestions:
    """Each of `candidates` is the digests of its items."""
    try:
        words = open_words(results.run)
        if words is None:
            return Suggestions({}, {})
        if not words.manifest.verdict.works:
            return Suggestions({}, {}, words.manifest.verdict.message)

        def names(digests: Indices) -> list[str]:
            return words.namer.suggest(centre_of(words.embeddings(digests)))

        samples = _unnamed_samples(results, card, reviewed)
        return Suggestions(
            by_label={label: names(digests) for label, digests in samples.items()},
            by_candidate={number: names(digests) for number, digests in enumerate(candidates, 1)},
        )
    except UserError as error:
        return Suggestions({}, {}, shared_text(str(error)))


def _unnamed_samples(
    results: Results, card: ModelCard, reviewed: Reviewed | None
) -> dict[str, Indices]:
    """The lowest digests of each unnamed class: the same sample that review takes."""
    samples: dict[str, Indices] = defaultdict(lambda: np.zeros(0, np.uint64))
    for found in sort_blocks(results, card, reviewed, earlier=True):
        for index in np.unique(found.cluster).tolist():
            cluster = card.clusters[index]
            if is_unnamed(cluster):
                members = found.block.images["digest"][(found.cluster == index) & (found.given < 0)]
                merged = np.concatenate([samples[cluster.label], members])
                samples[cluster.label] = np.sort(merged)[:CLASS_SAMPLE]
    return samples
