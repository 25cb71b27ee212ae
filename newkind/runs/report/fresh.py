"""The model's accuracy on the test set: labelled items that this round did not learn from."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from newkind.core.answers import rank
from newkind.core.card import ModelCard
from newkind.runs.assignments import sort_blocks
from newkind.runs.results import Results
from newkind.runs.reviewed import Reviewed


class ClassResult(NamedTuple):
    label: str
    right: int
    items: int


class FreshAccuracy(NamedTuple):
    right: int
    items: int
    low: float  # Wilson's 95% interval
    high: float
    with_errors: list[ClassResult]  # the least accurate class first


def fresh_accuracy(
    results: Results, card: ModelCard, reviewed: Reviewed | None
) -> FreshAccuracy | None:
    """None unless an item with a person's label was set aside before this round.

    Each item is predicted alone, as the service would, and not together with its burst.
    """
    if not results.test_digests:
        return None
    test_digests = np.fromiter(results.test_digests, np.uint64)
    labels = np.array([cluster.label for cluster in card.clusters], object)
    items: Counter[str] = Counter()
    right: Counter[str] = Counter()
    groups: set[tuple[int, int]] = set()
    for found in sort_blocks(results, card, reviewed, earlier=True):
        block = found.block
        is_labelled = found.given >= 0
        scored = np.isin(block.images["digest"], test_digests) & (is_labelled | found.by_person)
        if not scored.any():
            continue
        truth = labels[np.where(is_labelled, found.given, found.cluster)[scored]]
        embeddings = block.embeddings[scored]
        best, _ = rank(card, embeddings, results.scores(embeddings), 1)
        items.update(truth)
        right.update(truth[labels[best[:, 0]] == truth])
        rounds = results.round_of(block.images["row"][scored])
        groups.update(zip(rounds.tolist(), block.groups[scored].tolist(), strict=True))
    if not items:
        return None

    by_class = [ClassResult(label, right[label], count) for label, count in items.items()]
    with_errors = [result for result in by_class if result.right < result.items]
    with_errors.sort(key=lambda result: (result.right / result.items, result.label))
    # The frames of a burst are right or wrong together, so a group counts as one trial.
    low, high = _interval(right.total() / items.total(), trials=len(groups))
    return FreshAccuracy(right.total(), items.total(), low, high, with_errors)


def _interval(share: float, trials: int) -> tuple[float, float]:
    from scipy.stats import binomtest  # slow to import, and most runs have no test set

    interval = binomtest(round(share * trials), trials).proportion_ci(method="wilson")
    return interval.low, interval.high
