"""Reading a person's decisions from a CSV file."""

from collections import defaultdict

from newkind.core.boxes import Box
from newkind.core.card import ModelCard, unnamed_label
from newkind.core.errors import UserError
from newkind.core.tables import Row
from newkind.review import steps
from newkind.review.session import Review
from newkind.review.state import State
from newkind.runs.assignments import BOX_COLUMNS, Assignment, assignments_of, sort_blocks
from newkind.runs.reviewed import Reviewed

COLUMNS = ("path", "label")
OPTIONAL = ("cluster", "confidence", *BOX_COLUMNS)


def import_rows(review: Review, rows: list[Row], name: str) -> str:
    """Record a file's decisions as one step, and say what was done."""
    labels = _corrections(rows, name, review.state, review.card)
    if not labels:
        return f"{name} holds no decision that is new."
    return review.take(lambda state: steps.decide(state, labels, verb="Import")).summary


def _corrections(rows: list[Row], name: str, state: State, card: ModelCard) -> dict[int, str]:
    """Item -> label, for the rows that a person wrote and that are not yet decided so.

    In a file of `path,label` that is every row. In a copy of `assignments.csv` it is the rows
    that were changed: the others are the model's guesses, which nobody has checked.
    """
    written = _Written(state, card) if any(row["cluster"] for row in rows) else None
    labels: dict[int, str] = {}
    for row in rows:
        try:
            item = state.items.find(row.verbatim("path"), _box(row))
        except UserError as error:
            raise UserError(f"{name}, line {row.line}: {error}") from None
        if not row["label"] or (written and written.is_guess(row, int(state.items.rows[item]))):
            continue
        if labels.setdefault(item, row["label"]) != row["label"]:
            raise UserError(
                f"{name}, line {row.line}: {row['path']!r} is {row['label']!r} here and "
                f"{labels[item]!r} further up. Keep one of the two rows."
            )
    return {
        item: label
        for item, label in labels.items()
        if state.said[item] < 0 or state.index.get(label) != state.said[item]
    }


class _Written:
    """Tells rows that newkind wrote from edited ones, also in a copy that is out of date."""

    def __init__(self, state: State, card: ModelCard) -> None:
        blocks = sort_blocks(state.results, card, Reviewed.load(state.results))
        self._published: dict[int, Assignment] = {
            a.row: a for a in assignments_of(blocks, card.clusters)
        }
        self._labels: dict[int, set[str | None]] = defaultdict(set)
        for id, label in (*state.standing.every_name, *((c.id, c.label) for c in card.clusters)):
            self._labels[id].add(label)

    def is_guess(self, row: Row, shard_row: int) -> bool:
        cluster, published = _number(row["cluster"]), self._published.get(shard_row)
        if cluster is None or published is None:
            return False
        if row["label"] not in {unnamed_label(int(cluster)), *self._labels[int(cluster)]}:
            return False
        # The label fits its cluster. But if the confidence is today's, both cells were edited.
        confidence = _number(row["confidence"])
        current = confidence is not None and abs(confidence - published.confidence) < 1e-4
        renamed = cluster == published.cluster
        return renamed or row["label"] == published.label or not current


def _box(row: Row) -> Box | None:
    if not any(row[column] for column in BOX_COLUMNS):
        return None
    numbers = [n for column in BOX_COLUMNS if (n := _number(row[column])) is not None]
    if len(numbers) < len(BOX_COLUMNS):
        raise UserError("x, y, width and height must be four numbers, or all empty.")
    return Box(*map(round, numbers))


def _number(text: str) -> float | None:
    """A spreadsheet may have given it a decimal comma."""
    number = text.replace(",", ".")
    return float(number) if number.replace(".", "", 1).isdecimal() else None
