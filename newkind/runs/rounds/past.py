"""All that the rounds so far know: their classes, their items, and a person's decisions.

The latest run holds all of it, as it was when that run was trained. Earlier runs are read for
what a person has decided in them since, and for runs of format 1 and 2, which hold one round only.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from newkind.core.card import Cluster
from newkind.runs.decisions import JUNK, Standing, class_ids
from newkind.runs.history import find_earlier, find_previous
from newkind.runs.log.store import DecisionLog
from newkind.runs.names import is_unnamed_label
from newkind.runs.results import Results
from newkind.runs.run import Run

ITEM_FIELDS = np.dtype(
    [
        ("round", np.int32),  # an index into `Past.rounds`
        ("row", np.int64),  # in that round's shards
        ("group", np.int64),  # its first row there
        ("digest", np.uint64),
        ("cluster", np.int64),  # its id
        ("confidence", np.float64),
        ("labelled", np.bool_),  # in its round's input
        ("decided", np.bool_),  # in review
    ]
)

log = logging.getLogger(__name__)


class PastRound(NamedTuple):
    run_id: str
    folder: Path
    shards: str
    is_there: bool
    last_step: int  # of its log, when it was read
    next_id: int  # the first cluster id that it had not used by then


@dataclass
class Past:
    """Classes are named by cluster id, and items by digest."""

    rounds: list[PastRound] = field(default_factory=list)  # latest first
    names: dict[int, str] = field(default_factory=dict)  # each cluster's label now
    old: set[int] = field(default_factory=set)  # the clusters that were old in the latest round
    added: set[int] = field(default_factory=set)  # classes that the next round's labels bring
    aliases: dict[str, int] = field(default_factory=dict)  # earlier names of renamed classes
    chance_real: dict[int, float] = field(default_factory=dict)  # of the clusters in doubt
    next_id: int = 0
    items: np.ndarray = field(default_factory=lambda: np.zeros(0, ITEM_FIELDS))
    mislabelled: dict[int, int] = field(default_factory=dict)  # the label that review corrected
    rejections: set[tuple[int, int]] = field(default_factory=set)  # digest and cluster
    different: set[frozenset[int]] = field(default_factory=set)
    dismissed: set[frozenset[int]] = field(default_factory=set)
    set_aside: set[int] = field(default_factory=set)

    def cluster(self, id: int) -> Cluster:
        """A class with a name is old from now on. Junk stays new, which is how exports know it."""
        label = self.names[id]
        is_old = id in self.old or not (is_unnamed_label(label) or label == JUNK)
        return Cluster(id=id, label=label, status="old" if is_old else "new")

    def class_called(self, name: str) -> int | None:
        """The id of the class that has this name, or had it before it was renamed."""
        ids = class_ids(self.names)
        if name not in ids and self.aliases.get(name) in self.names:
            name = self.names[self.aliases[name]]
        return ids.get(name)

    def add_class(self, name: str) -> int:
        id = self.next_id
        self.names[id] = name
        self.next_id += 1
        return id


def read_past(folder: Path) -> Past:
    """What the run in `folder` knows, published or not, with all the rounds before it."""
    run = Run(folder)
    past = _classes_of(run)
    ids = {id: id for id in past.names}
    seen = set()
    while True:
        seen.add(run.results.summary.run_id)
        _add_run(past, run, ids)
        if run.results.summary.earlier or not run.results.summary.previous_run:
            return past
        later = run
        run = Run(find_previous(later.results).run)
        if run.results.summary.run_id in seen:
            return past
        ids = _ids_in_latest(past, run, later, ids)


def _classes_of(run: Run) -> Past:
    summary = run.results.summary
    state = run.state
    names = {id: label for id, label in state.names.items() if label is not None}
    trained_names = {c.label: c.id for c in reversed(summary.clusters) if c.status == "old"}
    aliases = {
        name: id
        for name, id in (summary.aliases | trained_names).items()
        if id in names and name not in names.values()
    }
    old = {id for id, label in names.items() if label in state.old_labels}
    chances = run.card.chance_real(state.graph_clusters).tolist()
    in_doubt = {c.id: p for c, p in zip(state.graph_clusters, chances, strict=True) if p < 1}
    return Past(
        names=names, old=old, aliases=aliases, chance_real=in_doubt, next_id=run.first_free_id()
    )


def _ids_in_latest(past: Past, run: Run, later: Run, later_ids: dict[int, int]) -> dict[int, int]:
    """Cluster id in `run` -> in the latest round. Named classes that were lost come back."""
    past.next_id = max(past.next_id, run.first_free_id())
    taken_over = {cluster.id for cluster in later.results.summary.clusters}
    ids = {}
    for id, label in run.state.names.items():
        if id in taken_over and id in later_ids:
            ids[id] = later_ids[id]
        elif id not in taken_over and label is not None and not is_unnamed_label(label):
            known = past.class_called(label)
            ids[id] = past.add_class(label) if known is None else known
    return ids


def _add_run(past: Past, run: Run, ids: dict[int, int]) -> None:
    """Add the rounds that a run holds. An item that a later run had is left to that run."""
    results = run.results
    items = np.fromiter(_items(run, ids, first_round=len(past.rounds)), ITEM_FIELDS)
    _keep_persons_labels(past.items, items)
    items = items[~np.isin(items["digest"], past.items["digest"])]
    past.items = np.concatenate([past.items, items])
    past.rounds.append(_round(results, next_id=run.first_free_id()))

    corrected = np.flatnonzero(run.state.decided & ~run.items.in_pile)
    for digest, prototype in zip(
        run.items.digests[corrected].tolist(), run.items.given[corrected].tolist(), strict=True
    ):
        was = results.summary.mislabelled.get(digest, results.summary.clusters[prototype].id)
        if was in ids:
            past.mislabelled[digest] = ids[was]
    id_of = {label: ids[id] for label, id in class_ids(run.state.names).items() if id in ids}
    _add_evidence(past, run.state.standing, id_of)

    decided_here = {decision.digest for decision in run.log.standing_after(0).decisions}
    for earlier in results.summary.earlier:
        found = find_earlier(results, earlier)
        if found is None:
            folder, shards = Path(results.resolve(earlier.folder)), results.resolve(earlier.shards)
            log.warning("The earlier run %s is gone. %s has its decisions.", folder, run.folder)
            past.rounds.append(
                PastRound(earlier.run_id, folder, shards, False, earlier.last_step, earlier.next_id)
            )
            continue
        since = DecisionLog(found.run, earlier.run_id).standing_after(earlier.last_step)
        _add_late_decisions(past, since, earlier.next_id, decided_here)
        past.rounds.append(_round(found, next_id=earlier.next_id))


def _items(run: Run, ids: dict[int, int], first_round: int) -> Iterator[tuple[object, ...]]:
    earlier = run.results.summary.earlier
    first_rows = [0, *(each.first_row for each in earlier)]
    decided = set(run.items.rows[run.state.decided].tolist())
    for labelled in (False, True):
        for item in run.assignments(labelled=labelled, quiet=True):
            back = len(earlier) + 1 - item.round
            yield (
                first_round + back,
                item.row - first_rows[back],
                item.group - first_rows[back],
                item.digest,
                ids.get(item.cluster, -1),
                item.confidence,
                labelled,
                item.row in decided,
            )


def _keep_persons_labels(later: np.ndarray, earlier: np.ndarray) -> None:
    """Where a later run has only a prediction for an item, an earlier decision stands."""
    decided = earlier[earlier["decided"] & (earlier["cluster"] >= 0)]
    clusters = dict(decided[["digest", "cluster"]].tolist())
    for at in np.flatnonzero(np.isin(later["digest"], decided["digest"]) & ~later["decided"]):
        later["cluster"][at] = clusters[int(later["digest"][at])]
        later["decided"][at] = True


def _add_late_decisions(past: Past, since: Standing, next_id: int, overruled: set[int]) -> None:
    """Add what a person did in an earlier run after the next round had started from it.

    Args:
        next_id: clusters below this id are those that the next round took over.
        overruled: items that have been decided in the latest round, whose word stands.
    """
    used = since.labels_in_use
    id_of = {}
    for label, id in class_ids(since.names).items():
        is_named = not is_unnamed_label(label)
        if id < next_id and id in past.names:
            if is_named and is_unnamed_label(past.names[id]):
                unnamed = past.names[id]
                past.names.update({i: label for i, now in past.names.items() if now == unnamed})
            id_of[label] = id
        elif is_named and label in used:
            known = past.class_called(label)
            id_of[label] = past.add_class(label) if known is None else known

    late = {
        decision.digest: id_of[decision.label]
        for decision in since.decisions
        if decision.label in id_of and decision.digest not in overruled
    }
    items = past.items
    for at in np.flatnonzero(np.isin(items["digest"], np.array(list(late), np.uint64))):
        digest = int(items["digest"][at])
        if items["labelled"][at]:
            past.mislabelled.setdefault(digest, int(items["cluster"][at]))
        items["cluster"][at] = late[digest]
        items["decided"][at] = True
    overruled.update(late)
    _add_evidence(past, since, id_of)


def _add_evidence(past: Past, standing: Standing, id_of: dict[str, int]) -> None:
    past.rejections.update(
        (r.digest, id_of[r.label]) for r in standing.rejections if r.label in id_of
    )
    past.different.update(
        frozenset(id_of[label] for label in pair)
        for pair in standing.different
        if pair <= id_of.keys()
    )
    past.dismissed.update(standing.dismissed)
    past.set_aside.update(standing.set_aside)


def _round(results: Results, next_id: int) -> PastRound:
    run_id = results.summary.run_id
    last_step = DecisionLog(results.run, run_id).last_step()
    return PastRound(run_id, results.run, results.shards, True, last_step, next_id)
