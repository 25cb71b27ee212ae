"""From the review's state to what people and servers read: the card, assignments and report."""

import hashlib
from typing import NamedTuple

import numpy as np

from newkind.core.card import Calibration, Cluster, ModelCard
from newkind.datasets.dataset import Dataset
from newkind.runs import files, staging
from newkind.runs.assignments import assignments_of, sort_blocks, write_rows
from newkind.runs.decisions import Standing
from newkind.runs.labels.head import fit_head
from newkind.runs.labels.state import State
from newkind.runs.report.page import render_report
from newkind.runs.results import Results
from newkind.runs.reviewed import VERDICT_FIELDS, Edition, Reviewed


class Draft(NamedTuple):
    """What publishing a state writes."""

    state: State
    card: ModelCard
    reviewed: Reviewed


def draft(state: State, card: ModelCard) -> Draft:
    """Fit a head if the decisions call for one, and list each answer that outranks the model."""
    items = state.items
    edition = Edition(
        run_id=state.results.summary.run_id,
        step=state.standing.step,
        graph_clusters=state.graph_clusters,
        rejections=_rejections_checksum(state.standing),
    )
    if state.refitted:
        classes, head = fit_head(state)
        clusters = tuple(state.classes[at] for at in classes)
        sizes = np.bincount(state.labels[items.in_pile], minlength=len(state.classes))[classes]
        calibration = Calibration(temperature=1, cluster_mix=tuple((sizes / sizes.sum()).round(7)))
        edition = edition.model_copy(
            update={"head_clusters": clusters, "head_calibration": calibration}
        )
        answered = np.arange(len(items))
    else:
        clusters = state.graph_clusters
        head = np.zeros((0, 0), np.float32)
        answered = np.flatnonzero(state.decided)
    reviewed = Reviewed(edition, _verdicts(state, answered, clusters), head)
    return Draft(state, reviewed.applied_to(card), reviewed)


def shows(card: ModelCard, reviewed: Reviewed | None, state: State) -> bool:
    """Whether a published model has the names, decisions and rejections of `state`.

    Step numbers would not tell: a log that is restored from a copy uses them again.
    """
    if card.without_head().clusters != state.graph_clusters or bool(card.head) != state.refitted:
        return False
    if card.head and any(state.names.get(c.id) != c.label for c in card.clusters):
        return False
    if reviewed is None:
        return not state.decided.any() and not state.standing.rejections
    verdicts = reviewed.verdicts[reviewed.verdicts["by_person"]]
    published = {row: card.clusters[at].label for row, at in verdicts[["row", "cluster"]].tolist()}
    rows = state.items.rows[state.decided].tolist()
    labels = [state.classes[at].label for at in state.labels[state.decided].tolist()]
    same_rejections = reviewed.edition.rejections == _rejections_checksum(state.standing)
    return same_rejections and published == dict(zip(rows, labels, strict=True))


def write_files(
    results: Results, card: ModelCard, reviewed: Reviewed | None, dataset: Dataset | None
) -> None:
    """All or nothing. The caller holds the publishing lock."""
    with staging.staging(results.run, card) as aside:
        if reviewed:
            reviewed.save(aside)
        blocks = sort_blocks(results, card, reviewed)
        write_rows(aside / files.ASSIGNMENTS, assignments_of(results, blocks, card))
        render_report(aside / files.REPORT, results, card, reviewed, dataset)


def _verdicts(state: State, items: np.ndarray, clusters: tuple[Cluster, ...]) -> np.ndarray:
    """The state's answers for these items, as indices into `clusters`, in order of row."""
    first = {cluster.label: at for at, cluster in reversed(list(enumerate(clusters)))}
    place = {cluster.id: at for at, cluster in enumerate(clusters)}
    column = np.array([place.get(c.id, first.get(c.label, -1)) for c in state.classes])

    items = items[np.argsort(state.items.rows[items])]
    verdicts = np.zeros(len(items), VERDICT_FIELDS)
    verdicts["row"] = state.items.rows[items]
    verdicts["by_person"] = state.decided[items]
    verdicts["cluster"] = column[state.labels[items]]
    verdicts["rival"] = verdicts["cluster"]
    verdicts["confidence"] = 1

    # A labelled item gets the prediction too, so that the report can list likely label mistakes.
    predicted = np.flatnonzero(~state.decided[items])
    if len(predicted):
        best, second = column[state.ranking.classes[items[predicted], :2]].T
        best = np.where(best < 0, verdicts["cluster"][predicted], best)
        verdicts["cluster"][predicted] = best
        verdicts["rival"][predicted] = np.where(second < 0, best, second)
        verdicts["confidence"][predicted] = state.ranking.probabilities[items[predicted], 0]
    return verdicts


def _rejections_checksum(standing: Standing) -> str:
    pairs = sorted((rejection.digest, rejection.label) for rejection in standing.rejections)
    return hashlib.sha256(repr(pairs).encode()).hexdigest() if pairs else ""
