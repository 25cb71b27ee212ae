"""Looking over all that was read: what was lost, what is doubled, and the counts."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.core.levels import Levels
from newkind.datasets import traits
from newkind.datasets.inputs import Inputs
from newkind.datasets.manifest import SKIPPED, SKIPPED_COLUMNS, Contents, Manifest
from newkind.datasets.problems import Broken
from newkind.datasets.shard_index import UNLABELLED, IndexedShard, ShardIndex

MAX_BROKEN_SHARE = 0.05
NOTES_OF_A_KIND = 20


def write_skipped(out: str, inputs: Inputs) -> None:
    lost = [
        (item.path, item.reason if item.label is None else f"{item.reason} (labelled {item.label})")
        for item in inputs.lost
    ]
    left_out = [(skip.path, skip.reason) for skip in inputs.left_out]
    with storage.replacing(storage.join(out, SKIPPED)) as aside:
        tables.write_table(aside, SKIPPED_COLUMNS, sorted(lost) + sorted(left_out))


def check_losses(
    out: str,
    indexes: Sequence[ShardIndex],
    classes: Sequence[str],
    broken: Sequence[Broken],
    keep_going: bool,
    *,
    needs_pile: bool = True,
) -> list[str]:
    """Stop where too much could not be read. With `keep_going`, return that as notes."""
    labels = _column(indexes, "label")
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
            f"{storage.shown(storage.join(out, SKIPPED))} lists them all."
        )

    if lost and not present:
        raise UserError(f"There is no usable labelled image, and training needs some.{details}")
    if needs_pile and UNLABELLED not in labels:
        raise UserError(f"There is no usable unlabelled image, and training needs some.{details}")
    if problems and not keep_going:
        raise UserError(
            f"{' '.join(problems)}{details} Mend or remove them, or add --keep-going to do without."
        )
    return problems


def order_notes(indexes: Sequence[ShardIndex]) -> list[str]:
    """Training mixes only a few shards at a time, so it needs them written in random order."""
    labels = _column(indexes, "label")
    labels = labels[labels != UNLABELLED]
    if len(indexes) == 1 or len(labels) < 100:
        return []
    repeats = (labels[1:] == labels[:-1]).mean()
    by_chance = ((np.bincount(labels) / len(labels)) ** 2).sum()
    if repeats <= (1 + by_chance) / 2:
        return []
    return [
        "These shards are in class order, so a batch may hold only a few classes and accuracy "
        "will suffer. Extract them and use `newkind pack`, which shuffles."
    ]


def count(
    indexes: Sequence[ShardIndex], classes: Sequence[str], inputs: Inputs, levels: Levels | None
) -> Contents:
    labels = _column(indexes, "label")
    sizes = Counter(classes[label] for label in labels.tolist() if label != UNLABELLED)
    details = np.concatenate([index.details.rows for index in indexes if index.details])
    problems = [item.problem for item in inputs.lost] + [skip.problem for skip in inputs.left_out]
    causes = Counter(str(problem.cause) for problem in problems)
    return Contents(
        labelled=sizes.total(),
        unlabelled=len(labels) - sizes.total(),
        skipped=causes.total(),
        skipped_by_cause=dict(sorted(causes.items())),
        class_sizes=dict(sorted(sizes.items())),
        boxes=int((details["box"][:, 0] >= 0).sum()),
        levels=levels,
        how_read=tuple(inputs.how_read),
        notes=(
            *inputs.notes,
            *_duplicate_notes(indexes, classes),
            *_flag_notes(indexes, details["flags"]),
        ),
    )


def manifest_of(
    shards: Sequence[IndexedShard],
    classes: Sequence[str],
    contents: Contents,
    *,
    made_by: Literal["pack", "index"],
    benchmark: str | None = None,
) -> Manifest:
    fingerprint = hashlib.sha256()
    for entry, index in shards:
        labels = [None if n == UNLABELLED else classes[n] for n in index.rows["label"].tolist()]
        fingerprint.update(json.dumps([entry.sha256, index.paths.all(), labels]).encode())
    return Manifest(
        **dict(contents),
        made_by=made_by,
        benchmark=benchmark,
        fingerprint=fingerprint.hexdigest(),
        classes=tuple(classes),
        shards=tuple(shard.entry for shard in shards),
    )


def _duplicate_notes(indexes: Sequence[ShardIndex], classes: Sequence[str]) -> list[str]:
    """Files with equal bytes. All are kept."""
    digests = _column(indexes, "digest")
    labels = _column(indexes, "label")

    def named(row: int) -> str:
        label = "unlabelled" if labels[row] == UNLABELLED else f"labelled {classes[labels[row]]!r}"
        return f"{_path(indexes, row)!r} ({label})"

    _, inverse, counts = np.unique(digests, return_inverse=True, return_counts=True)
    copies: dict[int, list[int]] = {}
    for row in np.flatnonzero(counts[inverse] > 1).tolist():
        copies.setdefault(inverse[row], []).append(row)

    on_both_sides, on_one_side = [], []
    for rows in copies.values():
        one_of_each = {labels[row]: row for row in rows}
        if len(one_of_each) > 1:
            on_both_sides.append(list(one_of_each.values()))
        else:
            on_one_side.append(rows[:3])
    notes = []
    kinds = {
        "is both labelled and unlabelled": on_both_sides,
        "is there more than once": on_one_side,
    }
    for kind, found in kinds.items():
        shown = found[:NOTES_OF_A_KIND]
        notes += sorted(f"One image {kind}: {', '.join(sorted(map(named, r)))}." for r in shown)
        if len(found) > len(shown):
            notes.append(f"The same is true of {len(found) - len(shown):,} more images.")
    return notes


def _flag_notes(indexes: Sequence[ShardIndex], flags: np.ndarray) -> list[str]:
    kinds = {traits.BLANK: "of one flat colour", traits.HALF_MISSING: "flat over a third or more"}
    notes = []
    for flag, kind in kinds.items():
        rows = np.flatnonzero(flags & flag)
        if len(rows):
            example = _path(indexes, rows[0])
            notes.append(
                f"Images that are {kind}: {len(rows):,}, such as {example!r}. They are kept."
            )
    return notes


def _path(indexes: Sequence[ShardIndex], row: int) -> str:
    for index in indexes:
        if row < len(index.rows):
            return index.paths[row]
        row -= len(index.rows)
    raise IndexError(row)


def _column(indexes: Sequence[ShardIndex], name: str) -> np.ndarray:
    return np.concatenate([index.rows[name] for index in indexes]) if indexes else np.empty(0, int)
