"""The last lines of a run: what it found, whether training helped, and what to do next."""

import shlex
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from newkind.runs import files
from newkind.runs.candidates import read_candidates
from newkind.runs.results import Results
from newkind.trainer.prepare.frozen import FrozenClustering

SIGNIFICANCE = 0.05


class TrainingEffect(NamedTuple):
    """For each held-out item, whether its prediction is right. A group counts once."""

    without: np.ndarray  # [n] booleans, by the frozen features alone
    with_training: np.ndarray  # [n] booleans


def training_effect(frozen: FrozenClustering, count: int, results: Results) -> TrainingEffect:
    """`count` is the number of clusters that training began with."""
    sample = frozen.sample
    places = np.flatnonzero(sample.held_out >= 0)
    places = places[np.unique(sample.groups[places], return_index=True)[1]]

    predictions: dict[int, int] = {}
    for block in results.blocks():
        held_out = block.images["held_out"]
        best = results.scores(block.pooled[held_out]).argmax(axis=1)
        predictions.update(zip(block.images["row"][held_out].tolist(), best, strict=True))
    after = [predictions[row] for row in sample.rows[places].tolist()]
    before = frozen.partition(count).clusters[places]

    names = np.array([cluster.label for cluster in results.summary.clusters])
    labels = names[sample.held_out[places]]
    return TrainingEffect(names[before] == labels, names[after] == labels)


def last_lines(results: Results, effect: TrainingEffect | None, *, quick: bool) -> str:
    """`effect` is None if it was not measured."""
    run = shlex.quote(str(results.run))
    lines = [
        f"Finished. {results.run} has {files.ASSIGNMENTS}, {files.REPORT} and {files.MODEL}/.",
        _findings(results),
    ]
    if effect is not None:
        lines.append(_verdict(effect))
    if quick:
        lines.append(
            "This quick look did no training. After review, you can train with your decisions: "
            f"run discover again without --quick, with --from {run} and a new --out."
        )
    lines.append(f"Next: newkind review {run}")
    return "\n".join(lines)


def _findings(results: Results) -> str:
    sizes: Counter[int] = Counter()
    for block in results.blocks():
        pile = block.pooled[block.images["label"] < 0]
        sizes.update(results.scores(pile).argmax(axis=1).tolist())
    clusters = results.summary.clusters
    new = [size for index, size in sizes.items() if clusters[index].status == "new"]
    candidates = len(read_candidates(results))
    return (
        f"New classes: {len(new):,}, with {sum(new):,} of the pile's {sizes.total():,} items. "
        f"Candidates for more: {candidates:,}."
    )


def _verdict(effect: TrainingEffect) -> str:
    """By a sign test on the items whose answer training changed."""
    if not len(effect.without):
        return "No label was held out, so it is not known whether training helped."
    won = int((effect.with_training & ~effect.without).sum())
    lost = int((effect.without & ~effect.with_training).sum())
    if won == lost or binomtest(won, won + lost).pvalue >= SIGNIFICANCE:
        verdict = "made no clear difference to"
    else:
        verdict = "helped" if won > lost else "harmed"
    return (
        f"Training {verdict} the old classes. Of {len(effect.without):,} held-out items, "
        f"{effect.with_training.sum():,} are right with it and {effect.without.sum():,} without."
    )
