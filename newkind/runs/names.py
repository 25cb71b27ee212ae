"""Naming and merging new classes. Only the map in `model.json` changes, never the weights."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from newkind.core.card import Cluster, ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import Row, lookalikes, read_table

COLUMNS = ("run", "cluster", "name")
MAX_LENGTH = 200

_SPACING = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_UNNAMED = re.compile(r"new-[0-9]+", re.IGNORECASE)


def run_tag(run_id: str) -> str:
    """The id as a names file holds it. Bare, a spreadsheet would round `12e45` like a number."""
    return f"run-{run_id}"


def read_names(file: Path, run_id: str) -> dict[int, str]:
    """Cluster id -> name, which is empty to take a name away."""
    names: dict[int, str] = {}
    rows = read_table(file, COLUMNS)
    if not any(row["run"] for row in rows):
        raise UserError(
            f"{file} does not say which run it is for. Put {run_tag(run_id)} in its `run` column."
        )
    for row in rows:
        if row["run"] not in ("", run_id, run_tag(run_id)):
            raise UserError(
                f"{file} was made for {row['run']!r}, and this is {run_tag(run_id)!r}, whose "
                "clusters are different. Name them in `newkind review`."
            )
        cluster, name = _cluster_id(row, file), _tidy(row["name"])
        if names.setdefault(cluster, name) != name:
            raise UserError(
                f"{file}, line {row.line}: cluster {cluster} is {name!r} here and "
                f"{names[cluster]!r} further up. Keep one of the two rows."
            )
    return names


def renamed(card: ModelCard, trained: Sequence[Cluster], names: Mapping[int, str]) -> ModelCard:
    """`card` with `names` applied. A cluster that they do not mention keeps the name it has.

    Args:
        trained: the clusters as training left them, which is what an empty name goes back to.
    """
    by_id = {cluster.id: cluster for cluster in trained}
    if unknown := sorted(names.keys() - by_id.keys()):
        raise UserError(f"This run has no cluster {unknown[0]}. Correct or remove that row.")
    old = {_tidy(c.label): c.label for c in trained if c.status == "old"}
    clusters = tuple(
        _named(by_id[c.id], _tidy(names[c.id]), old) if c.id in names else c for c in card.clusters
    )
    given = {c.label for c in clusters if c.status == "new"}
    for group in lookalikes(given.union(old.values())):
        if given.intersection(group):
            raise UserError(
                f"{' and '.join(map(repr, group))} differ only in case or spacing. Spell them "
                "alike to merge them, or give clearly different names."
            )
    return card.model_copy(update={"clusters": clusters})


def is_unnamed(cluster: Cluster) -> bool:
    """Its label may be another unnamed cluster's, if the two were merged in review."""
    return cluster.status == "new" and bool(_UNNAMED.fullmatch(cluster.label))


def class_name(typed: str, known: Collection[str]) -> str:
    """The known class that `typed` spells, whatever its case and spacing, or else a new name."""
    name = _tidy(typed)
    for spelling in (typed, name):
        if spelling in known:
            return spelling
    for group in lookalikes([name, *known]):
        if name in group:
            return next(label for label in group if label != name)
    if not name:
        raise UserError("A class's name cannot be empty.")
    if _UNNAMED.fullmatch(name):
        raise UserError(
            f"A class cannot be called {name!r}: such labels are for unnamed clusters. "
            "Give it a name of your own."
        )
    if len(name) > MAX_LENGTH:
        raise UserError(f"The name {name[:40]!r}... is over {MAX_LENGTH} characters long.")
    return name


def describe(before: ModelCard, after: ModelCard) -> str:
    """What naming changed, a line a cluster."""
    pairs = zip(before.without_head().clusters, after.without_head().clusters, strict=True)
    lines = [
        f"cluster {now.id}: {was.label} -> {now.label}{' (old)' * (now.status == 'old')}"
        for was, now in pairs
        if was != now
    ]
    if before.id == after.id:
        return "No name changed."
    return "\n".join([*lines, f"The model is now {after.id}; it was {before.id}."])


def _named(trained: Cluster, name: str, old: Mapping[str, str]) -> Cluster:
    if name in ("", _tidy(trained.label)):
        return trained
    if trained.status == "old":
        raise UserError(
            f"Cluster {trained.id} is the old class {trained.label!r}, which keeps the name it "
            "was trained with. Remove that row: only new classes can be named."
        )
    if name in old:
        return Cluster(id=trained.id, label=old[name], status="old")
    if _UNNAMED.fullmatch(name):
        raise UserError(
            f"Cluster {trained.id} cannot be called {name!r}: such labels are for unnamed "
            "clusters. To merge two clusters, give both one name of your own."
        )
    if len(name) > MAX_LENGTH:
        raise UserError(f"The name of cluster {trained.id} is over {MAX_LENGTH} characters long.")
    return Cluster(id=trained.id, label=name, status="new")


def _cluster_id(row: Row, file: Path) -> int:
    if not (number := re.fullmatch(r"(?:new-)?([0-9]{1,9})(?:[.,]0+)?", row["cluster"])):
        raise UserError(
            f"{file}, line {row.line}: {row['cluster'][:40]!r} is not a cluster. "
            "Use the number in the `cluster` column of assignments.csv."
        )
    return int(number[1])


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", _SPACING.sub(" ", name).strip())
