"""`newkind name`: naming and merging clusters from a file."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from newkind.core.card import ModelCard, unnamed_label
from newkind.core.errors import UserError
from newkind.review.preview import preview
from newkind.runs import publishing, staging
from newkind.runs.decisions import Decision, Step
from newkind.runs.labels.state import State
from newkind.runs.names import read_names, renamed
from newkind.runs.run import Run


def name_clusters(run: Run, file: Path | None, *, reset: bool) -> tuple[ModelCard, ModelCard]:
    """Apply a names file, and return the model before and after.

    Under review, the names are one more step, and are published with the steps before it.
    """
    with staging.publishing_lock(run.folder):
        before = run.card
        trained = run.results.summary.clusters
        names = {cluster.id: "" for cluster in trained} if reset else {}
        if file is not None:
            names |= read_names(file, before.run_id)
        if not run.log.exists() and run.is_published and before.head is None:
            after = renamed(before, trained, names)
            publishing.write_files(run.results, after, None, run.dataset)
            return before, after
        _refuse_harmful_steps(run)
        run.take(lambda state: _step(state, _checked(state, before, names), run.first_free_id()))
        return before, run.publish()


def _refuse_harmful_steps(run: Run) -> None:
    """Names must not carry decisions into service that publishing itself would ask about."""
    if not run.log.exists() or run.is_published:
        return
    found = preview(run, run.draft())
    if found.verdict == "worse":
        raise UserError(
            "Nothing was named, because that would also publish the latest decisions from review. "
            f"{found.message} To publish them anyway, first run "
            "`newkind review RUN --publish --accept-worse`."
        )


def _checked(state: State, card: ModelCard, names: Mapping[int, str]) -> dict[int, str]:
    """`names` checked and spelt out, among the trained clusters and those made in review."""
    trained = state.results.summary.clusters
    trained_ids = {cluster.id for cluster in trained}
    others = tuple(
        state.cluster(id, label)
        for id, label in state.names.items()
        if label is not None and id not in trained_ids
    )
    now = card.model_copy(update={"clusters": state.graph_clusters + others})
    return {c.id: c.label for c in renamed(now, trained + others, names).clusters if c.id in names}


def _step(state: State, labels: Mapping[int, str], first_free_id: int) -> Step:
    """Decisions follow their class. If it only loses its name, they keep that name."""
    changed = {id: label for id, label in labels.items() if label != state.names[id]}
    losing_name = [
        at
        for at, each in enumerate(state.classes)
        if changed.get(each.id) == unnamed_label(each.id)
    ]
    items = state.items
    decisions = [
        Decision(
            int(items.rows[item]),
            int(items.digests[item]),
            items.paths[item],
            state.classes[state.labels[item]].label,
            bool(state.checked[item]),
        )
        for item in np.flatnonzero(state.decided & np.isin(state.labels, losing_name)).tolist()
    ]
    after = state.names | changed
    orphaned = {decision.label or "" for decision in decisions}.difference(after.values())
    names = changed | dict(enumerate(sorted(orphaned), first_free_id))
    return Step("Name clusters from a file", decisions, names)
