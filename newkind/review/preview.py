"""What publishing would change, and whether the new model is worse than the published one."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.stats import binom

from newkind.core.answers import rank
from newkind.core.card import ModelCard
from newkind.features.vectors import Indices, Labels, Mask
from newkind.runs.assignments import sort_blocks
from newkind.runs.labels.state import State
from newkind.runs.publishing import Draft
from newkind.runs.reviewed import Reviewed
from newkind.runs.run import Run

SIGNIFICANCE = 0.05
MARGIN = 0.05  # of the labels. A new class always takes a few items from the old ones
CLASS_MARGIN = 0.5  # of one class's labels
NAMED = 5  # classes in a message

Verdict = Literal["better", "same", "worse", "unknown"]


class ClassChange(NamedTuple):
    label: str
    before: int  # items of the pile, as published
    after: int
    held_out: int  # labels that neither model was fitted to
    right_before: int  # of those
    right_after: int


class Preview(NamedTuple):
    classes: list[ClassChange]  # the largest change in size first
    held_out: int
    right_before: int
    right_after: int
    verdict: Verdict
    message: str


class _Comparison(NamedTuple):
    """Two models' answers on some labelled items."""

    labels: Labels
    before: Mask  # whether the published model is right
    after: Mask

    def where(self, chosen: Mask) -> "_Comparison":
        return _Comparison(self.labels[chosen], self.before[chosen], self.after[chosen])

    def is_worse(self, margin: float) -> bool:
        return _loses(self.before, self.after, margin)

    def is_better(self) -> bool:
        return _loses(self.after, self.before, 0)

    def describe(self, kind: str) -> str:
        return (
            f"Of {len(self.labels):,} {kind}, the published model gets {self.before.sum():,} "
            f"right and the new one {self.after.sum():,}."
        )


def preview(run: Run, draft: Draft) -> Preview:
    """Compare the two models as a service would use them: one item at a time.

    The figures are from held-out labels and the test set. Those are few, so the labels that
    training saw are checked too: a model that gets those wrong has been harmed for certain.
    Decisions from review are no test, since the new model was fitted to them.
    """
    state = draft.state
    published = run.card
    is_held_out = state.set_aside | (state.items.held_out & ~state.decided)
    items = np.flatnonzero((state.known >= 0) & (is_held_out | ~state.decided))
    items = np.sort(state.answers.one_each(items))
    labels = state.known[items]
    right_before = _served_classes(state, published, items) == labels
    right_after = _served_classes(state, draft.card, items) == labels
    labelled = _Comparison(labels, right_before, right_after)
    held_out = labelled.where(is_held_out[items])

    verdict, message = _verdict(state, held_out, labelled)
    return Preview(
        classes=_class_changes(state, published, held_out),
        held_out=len(held_out.labels),
        right_before=int(held_out.before.sum()),
        right_after=int(held_out.after.sum()),
        verdict=verdict,
        message=message,
    )


def _verdict(state: State, held_out: _Comparison, labelled: _Comparison) -> tuple[Verdict, str]:
    by_class = {
        state.classes[label].label: labelled.where(labelled.labels == label)
        for label in np.unique(labelled.labels)
    }
    ruined = any(comparison.is_worse(CLASS_MARGIN) for comparison in by_class.values())
    on_held_out = held_out.describe("held-out labels")
    if held_out.is_worse(MARGIN):
        return "worse", f"The new model is worse. {on_held_out} {_advice(by_class)}"
    if ruined or labelled.is_worse(MARGIN):
        on_labelled = labelled.describe("labelled images")
        return "worse", f"The new model is worse. {on_labelled} {_advice(by_class)}"
    if not len(held_out.labels):
        return "unknown", "This run has no held-out labels, so the models cannot be compared."
    if held_out.is_better():
        return "better", f"The new model is better. {on_held_out}"
    return (
        "same",
        f"The new model is about as good on the classes that can be tested. {on_held_out}",
    )


def _advice(by_class: dict[str, _Comparison]) -> str:
    lost = {label: int(one.before.sum() - one.after.sum()) for label, one in by_class.items()}
    worst = sorted((label for label in lost if lost[label] > 0), key=lambda label: -lost[label])
    return (
        f"It loses most in: {', '.join(worst[:NAMED])}. "
        "Look at Label mistakes, and confirm more images of those classes."
    )


def _loses(first: Mask, second: Mask, margin: float) -> bool:
    """Whether `second` is right less often by more than `margin`, beyond chance (a sign test)."""
    lost = int((first & ~second).sum())
    won = int((second & ~first).sum())
    return lost - won > margin * len(first) and binom.cdf(won, lost + won, 0.5) < SIGNIFICANCE


def _served_classes(state: State, card: ModelCard, items: Indices) -> Labels:
    """The class that the model gives each of the sorted `items`; -1 if it has been dissolved."""
    results = state.results
    wanted = np.zeros(len(state.items), bool)
    wanted[items] = True
    start = 0
    clusters = []
    for block in results.blocks(earlier=True):
        embeddings = block.embeddings[wanted[start : start + len(block.paths)]]
        start += len(block.paths)
        best, _ = rank(card, embeddings, results.scores(embeddings), 1)
        clusters.append(best[:, 0])
    return _classes_now(state, card)[np.concatenate(clusters)]


def _classes_now(state: State, card: ModelCard) -> Labels:
    """The class of each of the card's clusters, after all renames and merges; -1 if it is gone."""
    return np.array([state.index.get(state.names.get(c.id) or "", -1) for c in card.clusters])


def _class_changes(state: State, published: ModelCard, held_out: _Comparison) -> list[ClassChange]:
    """A renamed class counts as the same class. One that was merged away has a row of its own."""
    blocks = sort_blocks(state.results, published, Reviewed.load(state.results), earlier=True)
    clusters = np.concatenate([found.cluster for found in blocks])[state.items.in_pile]
    sizes = np.bincount(clusters, minlength=len(published.clusters))
    count = len(state.classes)

    at_id = {cluster.id: at for at, cluster in enumerate(state.classes)}
    before = np.zeros(count, int)
    gone: dict[str, int] = {}
    for cluster, size in zip(published.clusters, sizes.tolist(), strict=True):
        at = at_id.get(cluster.id, state.index.get(cluster.label))
        if at is None:
            gone[cluster.label] = gone.get(cluster.label, 0) + size
        else:
            before[at] += size

    columns = np.column_stack(
        [
            before,
            np.bincount(state.labels[state.items.in_pile], minlength=count),
            np.bincount(held_out.labels, minlength=count),
            np.bincount(held_out.labels[held_out.before], minlength=count),
            np.bincount(held_out.labels[held_out.after], minlength=count),
        ]
    )
    rows = zip(state.classes, columns.tolist(), strict=True)
    changes = [ClassChange(cluster.label, *row) for cluster, row in rows if any(row)]
    changes += [ClassChange(label, size, 0, 0, 0, 0) for label, size in gone.items() if size]
    return sorted(changes, key=lambda change: -abs(change.after - change.before))
