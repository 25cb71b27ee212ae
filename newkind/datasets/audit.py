"""Looking over a finished set of shards: what was lost, what is doubled, and its manifest."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.core.levels import Levels
from newkind.datasets import traits
from newkind.datasets.manifest import SKIPPED, Manifest
from newkind.datasets.shard_index import UNLABELLED, IndexedShard
from newkind.datasets.sources import Broken, Skip

MAX_BROKEN_SHARE = 0.05
NOTES_OF_A_KIND = 20


def write_skipped(out: str, broken: Iterable[Broken], left_out: Iterable[Skip]) -> int:
    rows = sorted(
        Skip(path, reason if label is None else f"{reason} (labelled {label})")
        for path, label, reason in broken
    ) + sorted(left_out)
    with storage.replacing(storage.join(out, SKIPPED)) as aside:
        tables.write_table(aside, Skip._fields, rows)
    return len(rows)


def check_losses(
    out: str,
    shards: Sequence[IndexedShard],
    classes: Sequence[str],
    broken: Sequence[Broken],
    keep_going: bool,
) -> list[str]:
    """Stop where too much could not be read. With `keep_going`, return that as notes."""
    labels = _column(shards, "label")
    present = {classes[label] for label in np.unique(labels[labels != UNLABELLED])}
    lost = sorted({image.label for image in broken if image.label is not None} - present)
    total = len(labels) + len(broken)
    problems = []
    if len(broken) > MAX_BROKEN_SHARE * total:
        problems.append(
            f"{len(broken):,} of {total:,} images ({len(broken) / total:.1%}) cannot be read."
        )
    if lost:
        problems.append(f"No image can be read of the class {', '.join(map(repr, lost[:10]))}.")
    details = ""
    if broken:
        first = min(broken, key=lambda image: (image.label not in lost, image.path))
        details = (
            f" For example {first.path!r}: {first.reason}. "
            f"{storage.join(out, SKIPPED)} lists them all."
        )
    missing = {"labelled": lost and not present, "unlabelled": UNLABELLED not in labels}
    for kind, is_missing in missing.items():
        if is_missing:
            raise UserError(f"There is no usable {kind} image, and training needs some.{details}")
    if problems and not keep_going:
        raise UserError(
            f"{' '.join(problems)}{details} Mend or remove them, or add --keep-going to do without."
        )
    return problems


def duplicate_notes(shards: Sequence[IndexedShard], classes: Sequence[str]) -> list[str]:
    """Files with equal bytes. All are kept: only a person knows which is the mistake."""
    digests, labels = _column(shards, "digest"), _column(shards, "label")

    def named(row: int) -> str:
        label = "unlabelled" if labels[row] == UNLABELLED else f"labelled {classes[labels[row]]!r}"
        return f"{_path(shards, row)!r} ({label})"

    _, inverse, counts = np.unique(digests, return_inverse=True, return_counts=True)
    groups: dict[int, list[int]] = {}
    for row in np.flatnonzero(counts[inverse] > 1).tolist():
        groups.setdefault(inverse[row], []).append(row)

    kinds: dict[str, list[list[int]]] = {
        "has two labels": [],
        "is both labelled and unlabelled": [],
        "is there more than once": [],
    }
    two_labels, both_sides, copies = kinds.values()
    for rows in groups.values():
        one_of_each = {labels[row]: row for row in rows}
        if len(one_of_each) == 1:
            copies.append(rows[:3])
        else:
            conflict = len(one_of_each.keys() - {UNLABELLED}) > 1
            (two_labels if conflict else both_sides).append(list(one_of_each.values()))
    notes = []
    for kind, found in kinds.items():
        shown = found[:NOTES_OF_A_KIND]
        notes += sorted(f"One image {kind}: {', '.join(sorted(map(named, r)))}." for r in shown)
        if len(found) > len(shown):
            notes.append(f"The same is true of {len(found) - len(shown):,} more images.")
    return notes


def order_notes(shards: Sequence[IndexedShard]) -> list[str]:
    """Training mixes only a few shards at a time, so it needs them written in random order."""
    labels = _column(shards, "label")
    labels = labels[labels != UNLABELLED]
    if len(shards) == 1 or len(labels) < 100:
        return []
    by_chance = ((np.bincount(labels) / len(labels)) ** 2).sum()
    if (labels[1:] == labels[:-1]).mean() <= (1 + by_chance) / 2:
        return []
    return [
        "These shards are in class order, so a batch may hold only a few classes and accuracy "
        "will suffer. Extract them and use `newkind pack`, which shuffles."
    ]


def describe(
    shards: Sequence[IndexedShard],
    classes: Sequence[str],
    *,
    made_by: Literal["pack", "index"],
    skipped: int,
    notes: Sequence[str],
    levels: Levels | None,
    benchmark: str | None = None,
) -> Manifest:
    fingerprint = hashlib.sha256()
    for entry, index in shards:
        labels = [None if n == UNLABELLED else classes[n] for n in index.rows["label"].tolist()]
        fingerprint.update(json.dumps([entry.sha256, index.paths.all(), labels]).encode())
    labelled = sum(shard.entry.labelled for shard in shards)
    sizes = np.bincount(_column(shards, "label") + 1)[1:].tolist()
    details = np.concatenate([s.contents.details.rows for s in shards if s.contents.details])
    return Manifest(
        made_by=made_by,
        benchmark=benchmark,
        fingerprint=fingerprint.hexdigest(),
        labelled=labelled,
        unlabelled=sum(shard.entry.images for shard in shards) - labelled,
        skipped=skipped,
        classes=tuple(classes),
        class_sizes={
            name: size for name, size in sorted(zip(classes, sizes, strict=False)) if size
        },
        boxes=int((details["box"][:, 0] >= 0).sum()),
        levels=levels,
        notes=(*notes, *duplicate_notes(shards, classes), *_flag_notes(shards, details["flags"])),
        shards=tuple(shard.entry for shard in shards),
    )


def _flag_notes(shards: Sequence[IndexedShard], flags: np.ndarray) -> list[str]:
    kinds = {traits.BLANK: "of one flat colour", traits.HALF_MISSING: "flat over a third or more"}
    return [
        f"Images that are {kind}: {len(rows):,}, such as {_path(shards, rows[0])!r}. They are kept."
        for flag, kind in kinds.items()
        if len(rows := np.flatnonzero(flags & flag))
    ]


def _path(shards: Sequence[IndexedShard], row: int) -> str:
    for entry, index in shards:
        if row < entry.images:
            return index.paths[row]
        row -= entry.images
    raise IndexError(row)


def _column(shards: Sequence[IndexedShard], name: str) -> np.ndarray:
    return np.concatenate([s.contents.rows[name] for s in shards]) if shards else np.empty(0, int)
