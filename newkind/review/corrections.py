"""Importing a person's decisions from a CSV file: first a plan to look at, then one step.

In a file of `path,label`, every row is a decision. In a copy of `assignments.csv`, only the rows
that a person edited are: the others are predictions, which nobody has checked.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from newkind.core.boxes import Box
from newkind.core.card import unnamed_label
from newkind.core.errors import UserError
from newkind.core.tables import Row, fold, parse_number, stream_table
from newkind.review import steps
from newkind.runs.assignments import BOX_COLUMNS, Written, sort_blocks
from newkind.runs.names import class_name, tidy
from newkind.runs.reviewed import Reviewed
from newkind.runs.run import Change, Run

COLUMNS = ("path", "label")
OPTIONAL = ("cluster", "confidence", "source", "written", *BOX_COLUMNS)
EXAMPLES = 10
ROUNDING = 0.00501  # of a confidence that a spreadsheet has cut to two decimals

Unclear = Literal["take", "skip"]


class LabelChange(NamedTuple):
    path: str
    before: str
    after: str


@dataclass(frozen=True)
class ImportPlan:
    """What importing a file would do."""

    name: str
    rows: int
    labels: dict[int, str]  # item -> label
    overwritten: int  # of those, the items that a person had given another label
    new_classes: list[str]
    examples: list[LabelChange]
    unclear: int  # rows of an older file that may be edits or outdated predictions
    unclear_examples: list[LabelChange]

    @property
    def new(self) -> int:
        return len(self.labels) - self.overwritten

    def describe(self) -> str:
        lines = [
            f"{self.name} has {self.rows:,} rows. New decisions: {self.new:,}. "
            f"Decisions that replace a person's label: {self.overwritten:,}."
        ]
        if self.new_classes:
            lines.append(f"New classes: {', '.join(self.new_classes)}")
        lines += _listed(self.examples, len(self.labels))
        if self.unclear:
            lines += [self.question, *_listed(self.unclear_examples, self.unclear)]
        return "\n".join(lines)

    @property
    def question(self) -> str:
        return (
            f"{self.name} has no `written` column, and {self.unclear:,} of its rows differ from "
            "today's labels. They may be your edits, or predictions that have changed since the "
            "file was written. Import them with `--unclear take`, or leave them out with "
            "`--unclear skip`."
        )


def plan_import(run: Run, data: bytes, name: str, ambiguous: Unclear | None = None) -> ImportPlan:
    """Read a file, and change nothing. The first bad row stops it.

    Args:
        ambiguous: what to do with rows that may or may not be edits.
    """
    reader = _Reader(run, name)
    rows = reader.rows(stream_table(data, name, COLUMNS, OPTIONAL))
    edits, doubtful = reader.edits(rows)
    if ambiguous == "take":
        edits |= doubtful
    if ambiguous is not None:
        doubtful = {}

    state = run.state
    by_person = state.decided | ~state.items.in_pile

    def label_now(item: int) -> str:
        return str(state.classes[state.labels[item]].label)

    def examples(labels: dict[int, str]) -> list[LabelChange]:
        first = list(labels)[:EXAMPLES]
        return [
            LabelChange(state.items.paths[item], label_now(item), labels[item]) for item in first
        ]

    labels = {
        item: label
        for item, label in edits.items()
        if not (by_person[item] and label == label_now(item))
    }
    return ImportPlan(
        name=name,
        rows=len(rows),
        labels=labels,
        overwritten=int(by_person[list(labels)].sum()),
        new_classes=sorted(set(labels.values()).difference(state.index)),
        examples=examples(labels),
        unclear=len(doubtful),
        unclear_examples=examples(doubtful),
    )


def apply_import(run: Run, plan: ImportPlan) -> Change | None:
    """Save a plan's decisions as one step. None if it has none."""
    if plan.unclear:
        raise UserError("\n".join([plan.question, *_listed(plan.unclear_examples, plan.unclear)]))
    if not plan.labels:
        return None
    return run.take(lambda state: steps.decide(state, plan.labels, verb="Import"))


class _Reader:
    def __init__(self, run: Run, name: str) -> None:
        self._run = run
        self._state = run.state
        self._name = name
        self._classes = list(self._state.index)  # and those that the file adds
        self._spellings: dict[str, str] = {}
        self._renamed: dict[str, str] = {}  # a label of the file -> what its class is called now

    def rows(self, rows: Iterable[Row]) -> dict[int, Row]:
        """Item -> its row. A row with no label says nothing."""
        found: dict[int, Row] = {}
        for row in rows:
            if not row["label"]:
                continue
            try:
                item = self._item(row)
            except (UserError, ValueError) as error:
                raise UserError(f"{self._name}, line {row.line}: {error}") from None
            first = found.setdefault(item, row)
            if fold(first["label"]) != fold(row["label"]):
                raise UserError(
                    f"{self._name}, line {row.line}: {row['path']!r} is {row['label']!r} here and "
                    f"{first['label']!r} further up. Keep one of the two rows."
                )
        return found

    def edits(self, rows: dict[int, Row]) -> tuple[dict[int, str], dict[int, str]]:
        """Item -> label: for the rows that a person wrote, and for those that leave doubt."""
        for row in rows.values():
            written = Written.parse(row["written"])
            if written is not None:
                self._note_name(written.cluster, written.label)
            elif row["cluster"]:
                self._note_name(_cluster(row), row["label"])

        edits: dict[int, str] = {}
        older: dict[int, Row] = {}
        for item, row in rows.items():
            written = Written.parse(row["written"])
            if written is not None:
                label = self._edit(item, row, written)
                if label is not None:
                    edits[item] = label
            elif self._had_name(_cluster(row), row["label"]) and not self._confirms(item, row):
                older[item] = row
            else:  # a plain row, or a label that its cluster never had
                edits[item] = self._label(row)

        # In these rows, cluster and label were either both edited or both left alone.
        differing = {item: self._label(row) for item, row in self._differing(older)}
        if differing and self._is_of_todays_predictions(older):
            return edits | differing, {}
        return edits, differing

    def _item(self, row: Row) -> int:
        items = self._state.items
        written = Written.parse(row["written"])
        if written is None:
            return items.find(row.verbatim("path"), _box(row))
        item = items.find(row.verbatim("path"), _box(row), written.is_of)
        if not written.is_of(int(items.digests[item])):
            raise UserError(
                f"its `written` cell is about another image than this run's {row['path']!r}. "
                "If the file was sorted without that column, or is of other images, keep only "
                "the columns path and label, and only the rows that you have checked."
            )
        return item

    def _edit(self, item: int, row: Row, written: Written) -> str | None:
        if not _same_label(row["label"], written.label):
            return self._label(row)
        cluster = _cluster(row)
        if cluster not in (None, written.cluster):
            label = self._state.names.get(cluster)
            if label is None:
                raise UserError(
                    f"{self._name}, line {row.line}: this run has no cluster {cluster}. To move "
                    "an image, change its label."
                )
            return label
        if self._confirms(item, row):
            return self._spelt(written.label, row)
        return None

    def _confirms(self, item: int, row: Row) -> bool:
        """Whether the row is a person's decision on an item that has none in this run."""
        return row["source"].lower() == "person" and not self._state.decided[item]

    def _differing(self, rows: dict[int, Row]) -> Iterator[tuple[int, Row]]:
        """The rows whose class is neither the item's now, nor the one that was last published."""
        state = self._state
        for item, row in rows.items():
            published, _ = self._published[int(state.items.rows[item])]
            now = state.classes[state.labels[item]].label
            label = state.names.get(_cluster(row) or 0)
            if label not in (None, now, state.names.get(published)):
                yield item, row

    def _is_of_todays_predictions(self, rows: dict[int, Row]) -> bool:
        """Whether a row that differs from them must have been edited."""
        if not self._run.log.has_ever_decided() and self._run.card.head is None:
            return True
        published = [self._published[int(self._state.items.rows[item])][1] for item in rows]
        stated = [_number(row["confidence"]) for row in rows.values()]
        # Decided and obvious items are at 1 in any edition, so they prove nothing.
        return min(published) < 1 - ROUNDING and all(
            found is not None and abs(found - expected) < ROUNDING
            for found, expected in zip(stated, published, strict=True)
        )

    @cached_property
    def _published(self) -> dict[int, tuple[int, float]]:
        """Row of the shards -> cluster id and confidence, as last published."""
        results = self._run.results
        card = self._run.card
        published: dict[int, tuple[int, float]] = {}
        for found in sort_blocks(results, card, Reviewed.load(results), earlier=True):
            ids = [card.clusters[at].id for at in found.cluster.tolist()]
            answers = zip(ids, found.confidence.tolist(), strict=True)
            published.update(zip(found.block.images["row"].tolist(), answers, strict=True))
        return published

    @cached_property
    def _every_name(self) -> set[tuple[int, str]]:
        summary = self._run.results.summary
        names = self._run.log.every_name()
        names.update((c.id, c.label) for c in (*summary.clusters, *self._run.card.clusters))
        names.update((id, alias) for alias, id in summary.aliases.items())
        return {(id, tidy(label)) for id, label in names if label is not None}

    def _had_name(self, cluster: int | None, label: str) -> bool:
        if cluster is None:
            return False
        return label == unnamed_label(cluster) or (cluster, tidy(label)) in self._every_name

    def _note_name(self, cluster: int | None, label: str) -> None:
        if cluster is not None and self._had_name(cluster, label):
            self._renamed[fold(label)] = self._state.names.get(cluster) or label

    def _label(self, row: Row) -> str:
        return self._spelt(row["label"], row)

    def _spelt(self, typed: str, row: Row) -> str:
        """A label means the class that it meant in the file, whatever that is called now."""
        if typed not in self._spellings:
            try:
                label = class_name(self._renamed.get(fold(typed), typed), self._classes)
            except UserError as error:
                raise UserError(f"{self._name}, line {row.line}: {error}") from None
            if label not in self._classes:
                self._classes.append(label)
            self._spellings[typed] = label
        return self._spellings[typed]


def _same_label(cell: str, written: str) -> bool:
    """A spreadsheet saves `007` as `7`, and `true` as `TRUE`."""
    number = _number(cell)
    return fold(tidy(cell)) == fold(tidy(written)) or (
        number is not None and number == _number(written)
    )


def _cluster(row: Row) -> int | None:
    number = _number(row["cluster"])
    return None if number is None else round(number)


def _box(row: Row) -> Box | None:
    cells = [row[column] for column in BOX_COLUMNS]
    if not any(cells):
        return None
    if not all(cells):
        raise UserError("x, y, width and height must be four numbers, or all empty.")
    return Box(*(round(parse_number(cell)) for cell in cells))


def _number(text: str) -> float | None:
    try:
        return parse_number(text)
    except ValueError:
        return None


def _listed(examples: list[LabelChange], total: int) -> list[str]:
    lines = [f"  {path}: {before} -> {after}" for path, before, after in examples]
    if total > len(examples):
        lines.append(f"  and {total - len(examples):,} more")
    return lines
