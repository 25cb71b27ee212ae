"""Writing what people and servers read: the model's card, `assignments.csv` and the report."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from newkind.core.boxes import split_name
from newkind.core.card import Calibration, Cluster, ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import read_table
from newkind.datasets.dataset import Dataset
from newkind.review import steps
from newkind.review.head import fit_head
from newkind.review.report import page
from newkind.review.session import Review
from newkind.review.state import State
from newkind.runs import assignments, staging
from newkind.runs.decisions import DecisionLog, Step
from newkind.runs.folder import RunFolder
from newkind.runs.history import inherited_decisions
from newkind.runs.names import read_names, renamed
from newkind.runs.results import Results
from newkind.runs.reviewed import VERDICT_FIELDS, Edition, Reviewed, as_published


def publish(review: Review, dataset: Dataset | None) -> ModelCard:
    """Make the run's files show the review as it stands."""
    with RunFolder(review.run).claimed():
        return _publish(review, dataset)


def write_outputs(results: Results, card: ModelCard, dataset: Dataset | None) -> None:
    """After an export, under the run's lock. What review had published stays published."""
    log = DecisionLog(results.run, card.run_id)
    if not log.exists() and (decisions := inherited_decisions(results, card)):
        names = {cluster.id: cluster.label for cluster in card.clusters}
        log.add(Step("Take over earlier rounds' decisions", decisions, names), fixed=True)
    reviewed = Reviewed.load(results)
    if reviewed is None and (standing := log.standing()).decisions and standing.undo is None:
        _publish(Review(results.run), dataset)
    else:
        _write(results, as_published(card, results), reviewed, dataset)


def name_clusters(run: Path, file: Path | None, *, reset: bool) -> tuple[ModelCard, ModelCard]:
    """Apply a names file, and return the model before and after.

    Under review, the names are one more step, and are published with the steps before it.
    """
    Results(run)  # before locking, which would create the folder
    with RunFolder(run).claimed():
        results, before = assignments.open_run(run)
        trained, dataset = results.summary.clusters, page.shards_if_there(results)
        names = {cluster.id: "" for cluster in trained} if reset else {}
        names |= read_names(file, before.run_id) if file else {}
        if not DecisionLog(run, before.run_id).exists() and Reviewed.load(results) is None:
            after = renamed(before.without_head(), trained, names)
            _write(results, after, None, dataset)
            return before, after
        review = Review(run)
        review.take(lambda state: steps.name_clusters(state, _labels(state, before, names)))
        return before, _publish(review, dataset)


def edited_copy(results: Results) -> Path | None:
    """If a person has edited `assignments.csv`, where it will be kept when it is next written."""
    run = results.run
    if not staging.has_checksum(run) and _is_as_written(results):
        return None
    return staging.edited_copy(run)


def _labels(state: State, card: ModelCard, names: Mapping[int, str]) -> dict[int, str]:
    """`names` checked and spelt out, among the trained clusters and those made in review."""
    trained = state.results.summary.clusters
    made = state.names.keys() - {cluster.id for cluster in trained}
    others = tuple(state.cluster(id, label) for id in made if (label := state.names[id]))
    now = card.model_copy(update={"clusters": state.graph_clusters + others})
    return {c.id: c.label for c in renamed(now, trained + others, names).clusters if c.id in names}


def _publish(review: Review, dataset: Dataset | None) -> ModelCard:
    state = review.state
    reviewed = _reviewed(state)
    card = reviewed.applied_to(review.card)
    _write(review.results, card, reviewed, dataset)
    return card


def _reviewed(state: State) -> Reviewed:
    items = state.items
    edition = Edition(
        run_id=state.results.summary.run_id,
        step=state.standing.step,
        graph_clusters=state.graph_clusters,
    )
    clusters: tuple[Cluster, ...] = state.graph_clusters
    head, chosen = np.zeros((0, 0), np.float32), np.flatnonzero(state.decided)
    if state.refitted:
        classes, head = fit_head(state)
        clusters, chosen = tuple(state.classes[at] for at in classes), np.arange(len(items))
        sizes = np.bincount(state.labels[items.in_pile], minlength=len(state.classes))[classes]
        calibration = Calibration(temperature=1, cluster_mix=tuple((sizes / sizes.sum()).round(7)))
        edition = edition.model_copy(
            update={"head_clusters": clusters, "head_calibration": calibration}
        )
    first = {cluster.label: at for at, cluster in reversed(list(enumerate(clusters)))}
    column = np.array([first.get(cluster.label, -1) for cluster in state.classes])

    chosen = chosen[np.argsort(items.rows[chosen])]
    verdicts = np.zeros(len(chosen), VERDICT_FIELDS)
    verdicts["row"], verdicts["by_person"] = items.rows[chosen], state.decided[chosen]
    verdicts["cluster"] = verdicts["rival"] = column[state.said[chosen]]
    verdicts["confidence"] = 1
    if len(guessed := np.flatnonzero(~state.decided[chosen])):
        best, second = column[state.ranking.classes[chosen[guessed], :2]].T
        best = np.where(best < 0, verdicts["cluster"][guessed], best)  # only for a labelled item
        verdicts["cluster"][guessed] = best
        verdicts["rival"][guessed] = np.where(second < 0, best, second)
        verdicts["confidence"][guessed] = state.ranking.probabilities[chosen[guessed], 0]
    return Reviewed(edition, verdicts, head)


def _write(
    results: Results, card: ModelCard, reviewed: Reviewed | None, dataset: Dataset | None
) -> None:
    run = results.run
    if not staging.has_checksum(run) and _is_as_written(results):
        staging.vouch_for_assignments(run)
    with staging.staging(run, card) as aside:
        if reviewed:
            reviewed.save(aside)
        blocks = assignments.sort_blocks(results, card, reviewed)
        rows = assignments.assignments_of(blocks, card.clusters)
        assignments.write_rows(aside / assignments.FILE, rows)
        page.render_report(aside / page.FILE, results, card, reviewed, dataset)


def _is_as_written(results: Results) -> bool:
    """For a run of the first release, with no checksum: whether the file has the model's labels."""
    file = results.run / assignments.FILE
    if not file.is_file():
        return False
    try:
        rows = read_table(file, ("path", "label"))
    except UserError:
        return False
    with file.open("rb") as lines:
        header = lines.readline().strip().decode(errors="replace").split(",")
    _, card = assignments.open_run(results.run)
    answers = assignments.assignments_of(
        assignments.sort_blocks(results, card, None), card.clusters
    )
    expected = sorted((split_name(a.path)[0], a.label) for a in answers)
    found = sorted((row.verbatim("path"), row.verbatim("label")) for row in rows)
    ours = {*assignments.COLUMNS, "source", *assignments.BOX_COLUMNS}
    return found == expected and ours.issuperset(header)
