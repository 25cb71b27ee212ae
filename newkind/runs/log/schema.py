"""The log's tables, and the migration that brings an older file up to them."""

import sqlite3

from newkind.runs.decisions import class_ids

FORMAT_VERSION = 2

_VERSION_1 = """
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    run TEXT NOT NULL,
    summary TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('fixed', 'done', 'undone', 'abandoned'))
);
CREATE TABLE decisions (
    step INTEGER NOT NULL REFERENCES steps, row INTEGER NOT NULL, digest TEXT NOT NULL,
    path TEXT NOT NULL, label TEXT, checked INTEGER NOT NULL, guess TEXT
);
CREATE TABLE names (step INTEGER NOT NULL REFERENCES steps, cluster INTEGER NOT NULL, label TEXT);
CREATE TABLE different (step INTEGER NOT NULL REFERENCES steps, a TEXT NOT NULL, b TEXT NOT NULL)
"""

# `token` is random, and tells a step from one with the same id in a restored copy of the file.
# `class` is a class's id when the step was taken; in `names`, of the class that the cluster was in.
# A rejection `withdraws` the item's decision if that was for the same class.
_VERSION_2 = """
DROP VIEW IF EXISTS live;
ALTER TABLE steps ADD reverts INTEGER REFERENCES steps;
ALTER TABLE steps ADD token INTEGER;
UPDATE steps SET token = random();
ALTER TABLE decisions ADD class INTEGER;
ALTER TABLE names ADD class INTEGER;
ALTER TABLE different ADD a_class INTEGER;
ALTER TABLE different ADD b_class INTEGER;
CREATE TABLE rejections (
    step INTEGER NOT NULL REFERENCES steps, row INTEGER NOT NULL, digest TEXT NOT NULL,
    path TEXT NOT NULL, label TEXT NOT NULL, class INTEGER, withdraws INTEGER NOT NULL
);
CREATE TABLE dismissed (step INTEGER NOT NULL REFERENCES steps, digests TEXT NOT NULL);
CREATE TABLE set_aside (step INTEGER NOT NULL REFERENCES steps, digest TEXT NOT NULL);
CREATE INDEX steps_by_state ON steps (state);
CREATE INDEX decisions_by_step ON decisions (step);
CREATE INDEX names_by_step ON names (step);
CREATE INDEX different_by_step ON different (step);
CREATE INDEX rejections_by_step ON rejections (step);
CREATE INDEX set_aside_by_step ON set_aside (step)
"""


def version(db: sqlite3.Connection) -> int:
    """0 for an empty file."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection) -> None:
    """Bring an empty or older database up to today's format, within the caller's transaction."""
    found = version(db)
    if found < 1:
        _execute(db, _VERSION_1)
    if found < 2:
        _execute(db, _VERSION_2)
        _add_class_ids(db)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _execute(db: sqlite3.Connection, statements: str) -> None:
    for statement in statements.split(";"):  # `executescript` would end the transaction
        db.execute(statement)


def _add_class_ids(db: sqlite3.Connection) -> None:
    """Version 1 knew a class by its label alone. Replay the names to find each label's id."""
    names_by_run: dict[str, dict[int, str | None]] = {}
    steps = db.execute("SELECT id, run FROM steps WHERE state != 'abandoned' ORDER BY id")
    for step, run in steps.fetchall():
        names = names_by_run.setdefault(run, {})
        before = class_ids(names)
        named = db.execute("SELECT cluster, label FROM names WHERE step = ? ORDER BY rowid", [step])
        for cluster, label in named.fetchall():
            if names.get(cluster) != label:
                names.pop(cluster, None)
            names[cluster] = label
        ids = class_ids(names)

        for table, label_column, class_column in (
            ("decisions", "label", "class"),
            ("different", "a", "a_class"),
            ("different", "b", "b_class"),
        ):
            used = db.execute(f"SELECT DISTINCT {label_column} FROM {table} WHERE step = ?", [step])
            db.executemany(
                f"UPDATE {table} SET {class_column} = ? WHERE step = ? AND {label_column} = ?",
                [(ids.get(label), step, label) for (label,) in used.fetchall()],
            )
        # `newkind name` could hand a label to another cluster, and its decisions went with it.
        db.executemany(
            "UPDATE decisions SET class = ? WHERE step < ? AND label = ? AND class = ?",
            [
                (ids[label], step, label, id)
                for label, id in before.items()
                if label in ids and names[id] != label
            ],
        )
