"""Reading a person's decisions from a CSV file."""

from newkind.core.boxes import Box
from newkind.core.card import unnamed_label
from newkind.core.errors import UserError
from newkind.core.tables import Row
from newkind.review import steps
from newkind.runs.assignments import BOX_COLUMNS, Assignment, assignments_of, sort_blocks
from newkind.runs.labels.state import State
from newkind.runs.reviewed import Reviewed
from newkind.runs.run import Run

COLUMNS = ("path", "label")
OPTIONAL = ("cluster", "confidence", "source", *BOX_COLUMNS)


def import_rows(review: Run, rows: list[Row], name: str) -> str:
    """Record a file's decisions as one step, and say what was done."""
    labels = _corrections(rows, name, review)
    if not labels:
        return f"{name} holds no decision that is new."
    return review.take(lambda state: steps.decide(state, labels, verb="Import")).summary


def _corrections(rows: list[Row], name: str, run: Run) -> dict[int, str]:
    """Item -> label, for the rows that a person wrote and that are not yet decided so.

    In a file of `path,label` that is every row. In a copy of `assignments.csv` it is the rows
    that were changed: the others are the model's guesses, which nobody has checked.
    """
    state = run.state
    found = [(row, _item(row, name, state)) for row in rows]
    if any(row["cluster"] for row in rows):
        found = _changed(found, run)
    labels: dict[int, str] = {}
    for row, item in found:
        if not row["label"]:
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


def _changed(rows: list[tuple[Row, int]], run: Run) -> list[tuple[Row, int]]:
    """Those rows of a copy of `assignments.csv` that newkind did not write so."""
    state, card = run.state, run.card
    blocks = sort_blocks(state.results, card, Reviewed.load(state.results))
    by_row = {a.row: a for a in assignments_of(run.results, blocks, card)}
    published = {item: by_row.get(int(state.items.rows[item])) for _, item in rows}
    is_current = all(_agrees(row, published[item]) for row, item in rows)
    names = {*run.log.every_name(), *((c.id, c.label) for c in card.clusters)}

    def changed(row: Row, item: int) -> bool:
        cluster, written = _number(row["cluster"]), published[item]
        if cluster is None or written is None:
            return True
        if is_current:
            return row["label"] != written.label
        # An older copy differs from today's guesses anyway. An edit shows as a label that its
        # row's cluster never had.
        fits = (cluster, row["label"]) in names or row["label"] == unnamed_label(int(cluster))
        return not fits or (row["source"] == "person" and not state.decided[item])

    return [(row, item) for row, item in rows if changed(row, item)]


def _agrees(row: Row, written: Assignment | None) -> bool:
    """In the columns that a person has no reason to edit."""
    confidence = _number(row["confidence"])
    return (
        written is not None
        and confidence is not None
        and abs(confidence - written.confidence) < 1e-4
        and (row["source"] or "model") == written.source
    )


def _item(row: Row, name: str, state: State) -> int:
    try:
        return state.items.find(row.verbatim("path"), _box(row))
    except UserError as error:
        raise UserError(f"{name}, line {row.line}: {error}") from None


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
