"""Class names: their one spelling, and renaming from a file. The weights never change."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from newkind.core.card import Cluster, ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import Row, fold, lookalikes, read_table
from newkind.core.text import is_garbled

COLUMNS = ("run", "cluster", "name")
MAX_LENGTH = 200

_SPACING = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
# Zero-width spaces, direction overrides, and code points that XML or UTF-8 cannot hold.
_INVISIBLE = re.compile("[\u00ad\u200b\u202a-\u202e\u2060-\u2069\ufeff\ufffe\uffff\ud800-\udfff]")
_JOINERS = " \u200c\u200d\u200e\u200f"  # within a word they are part of its spelling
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
        cluster = _cluster_id(row, file)
        name = tidy(row["name"])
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
    unknown = sorted(names.keys() - by_id.keys())
    if unknown:
        raise UserError(f"This run has no cluster {unknown[0]}. Correct or remove that row.")
    spellings = {tidy(c.label): c.label for c in (*card.clusters, *trained)}
    labels = {cluster.id: cluster.label for cluster in card.clusters}
    for id, name in names.items():
        labels[id] = _label(by_id[id], tidy(name), spellings)
    given = {labels[id] for id in names}
    for group in lookalikes(labels.values()):
        if given.intersection(group).difference(c.label for c in trained):
            raise UserError(
                f"{' and '.join(map(repr, group))} differ only in case or spacing. Spell them "
                "alike to merge them, or give clearly different names."
            )
    old = {labels[cluster.id] for cluster in trained if cluster.status == "old"}
    clusters = tuple(
        Cluster(id=id, label=label, status="old" if label in old else "new")
        for id, label in labels.items()
    )
    return card.model_copy(update={"clusters": clusters})


def is_unnamed(cluster: Cluster) -> bool:
    """Its label may be another unnamed cluster's, if the two were merged in review."""
    return cluster.status == "new" and is_unnamed_label(cluster.label)


def is_unnamed_label(label: str) -> bool:
    return bool(_UNNAMED.fullmatch(label))


def class_name(typed: str, known: Collection[str]) -> str:
    """The known class that `typed` spells, whatever its case and spacing, or else a new name."""
    name = tidy(typed)
    for spelling in (typed, name):
        if spelling in known:
            return spelling
    for label in sorted(known):
        if fold(tidy(label)) == fold(name):
            return label
    _require_valid(name)
    return name


def describe(before: ModelCard, after: ModelCard) -> str:
    """What naming changed, a line a cluster."""
    if before.id == after.id:
        return "No name changed."
    lines = []
    for was, now in zip(before.without_head().clusters, after.without_head().clusters, strict=True):
        if was != now:
            status = " (old)" if now.status == "old" else ""
            lines.append(f"cluster {now.id}: {was.label} -> {now.label}{status}")
    return "\n".join([*lines, f"The model is now {after.id}; it was {before.id}."])


def _label(trained: Cluster, name: str, spellings: Mapping[str, str]) -> str:
    if name in ("", tidy(trained.label)):
        return trained.label
    if name in spellings and not is_unnamed_label(name):
        return spellings[name]
    try:
        _require_valid(name)
    except UserError as error:
        raise UserError(f"Cluster {trained.id}: {error}") from None
    return name


def _require_valid(name: str) -> None:
    if not name:
        raise UserError("A class's name cannot be empty.")
    if is_unnamed_label(name):
        raise UserError(
            f"A class cannot be called {name!r}: such labels are for unnamed clusters. "
            "Give it a name of your own."
        )
    if len(name) > MAX_LENGTH:
        raise UserError(f"The name {name[:40]!r}... is over {MAX_LENGTH} characters long.")
    if is_garbled(name):
        raise UserError(
            f"The name {name!r} looks like text that was read in the wrong encoding. If it comes "
            "from a file, save that as CSV UTF-8."
        )


def _cluster_id(row: Row, file: Path) -> int:
    number = re.fullmatch(r"(?:new-)?([0-9]{1,9})(?:[.,]0+)?", row["cluster"])
    if not number:
        raise UserError(
            f"{file}, line {row.line}: {row['cluster'][:40]!r} is not a cluster. "
            "Use the number in the `cluster` column of assignments.csv."
        )
    return int(number[1])


def tidy(name: str) -> str:
    """The one spelling of a name that a person typed, pasted or imported."""
    visible = _SPACING.sub(" ", _INVISIBLE.sub("", name))
    return unicodedata.normalize("NFC", visible.strip(_JOINERS))
