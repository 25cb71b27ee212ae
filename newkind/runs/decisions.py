"""`review.sqlite`: every step that a person took in review.

Steps are only ever added, or marked as undone. Where review stands is the last word of the live
steps on each item and each cluster, so undo needs no inverse of anything.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from newkind.core.atomic import replacing
from newkind.core.card import Cluster
from newkind.core.errors import UserError

FORMAT_VERSION = 1
FILE = "review.sqlite"
JUNK = "junk"  # the class of what nobody wants sorted
BUSY_SECONDS = 30

_SCHEMA = f"""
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
CREATE TABLE different (step INTEGER NOT NULL REFERENCES steps, a TEXT NOT NULL, b TEXT NOT NULL);
CREATE VIEW live AS SELECT * FROM steps WHERE state IN ('fixed', 'done');
PRAGMA user_version = {FORMAT_VERSION};
"""


class Decision(NamedTuple):
    row: int  # in the shards
    digest: int
    path: str  # with its box, if it has one
    label: str | None  # None takes an earlier decision back
    checked: bool = False  # given for the second time, so no longer a likely mistake
    guess: str | None = None  # for an item drawn at random: what was predicted until then


@dataclass(frozen=True)
class Step:
    summary: str
    decisions: Sequence[Decision] = ()
    names: Mapping[int, str | None] = field(default_factory=dict)  # None dissolves the cluster
    different: Sequence[tuple[str, str]] = ()  # classes that a person said are not the same


@dataclass(frozen=True)
class Standing:
    """What the live steps add up to."""

    step: int = 0  # the last of them, which identifies all the rest
    decisions: Sequence[Decision] = ()  # an item's latest, in the order in which they were made
    names: Mapping[int, str | None] = field(default_factory=dict)  # empty before the first step
    every_name: Sequence[tuple[int, str | None]] = ()  # that a cluster ever had, undone or not
    different: frozenset[frozenset[str]] = frozenset()
    sample: Sequence[bool] = ()  # whether each guess was right, oldest first
    since_sample: int = 0  # decisions made after the last of those
    teaches: bool = False  # whether there is a decision that training did not know of
    undo: str | None = None  # the summaries of the steps that undo and redo would act on
    redo: str | None = None

    def names_over(self, trained: Sequence[Cluster]) -> dict[int, str | None]:
        """Every cluster's label, those made in review too; None once it is dissolved."""
        names = {cluster.id: cluster.label for cluster in trained} | dict(self.names)
        for label in sorted({d.label or "" for d in self.decisions} - {*names.values()}):
            names[max(names) + 1] = label  # decided before the run was trained again
        return names


class DecisionLog:
    """The file is made by the first step, so only looking at a run leaves it as it was."""

    def __init__(self, run: Path, run_id: str) -> None:
        self.file = run / FILE
        self._run_id = run_id

    def exists(self) -> bool:
        return self.file.exists()

    def position(self) -> tuple[int, int]:
        """The last live step and the last of all. It changes whenever `standing` does."""
        if not self.exists():
            return 0, 0
        with self._transaction() as db:
            return _last(db, "live"), _last(db, "steps")

    def cluster_ids(self) -> list[int]:
        """All that were ever named, also in steps that were undone."""
        if not self.exists():
            return []
        with self._transaction() as db:
            return [id for (id,) in db.execute("SELECT DISTINCT cluster FROM names")]

    def standing(self) -> Standing:
        if not self.exists():
            return Standing()
        with self._transaction() as db:
            latest: dict[tuple[int, str], Decision] = {}
            sample, since, teaches = [], 0, False
            for row, digest, path, label, checked, guess, state in db.execute(
                "SELECT row, digest, path, label, checked, guess, state"
                " FROM decisions JOIN live ON step = id ORDER BY decisions.rowid"
            ):
                latest.pop((row, digest), None)
                if label is not None:
                    latest[row, digest] = Decision(row, int(digest, 16), path, label, bool(checked))
                if guess is not None:
                    sample.append(guess == label)
                since = since + 1 if guess is None else 0
                teaches |= state == "done"
            # Clusters are those of one training. Decisions on items outlive it.
            names = db.execute(
                "SELECT cluster, label FROM names JOIN live ON step = id WHERE run = ?"
                " ORDER BY names.rowid",
                (self._run_id,),
            )
            pairs = db.execute("SELECT a, b FROM different JOIN live ON step = id")
            undo, redo = _to_undo(db), _to_redo(db)
            return Standing(
                step=_last(db, "live"),
                decisions=list(latest.values()),
                names=dict(names),
                every_name=db.execute("SELECT DISTINCT cluster, label FROM names").fetchall(),
                different=frozenset(map(frozenset, pairs)),
                sample=sample,
                since_sample=since,
                teaches=teaches and bool(latest),
                undo=undo and undo[1],
                redo=redo and redo[1],
            )

    def add(self, step: Step, *, fixed: bool = False) -> None:
        """The step is on disk when this returns. A fixed one cannot be undone."""
        if not self.exists():
            with replacing(self.file) as aside, closing(sqlite3.connect(aside)) as db:
                db.executescript(_SCHEMA)
        with self._transaction("IMMEDIATE") as db:
            db.execute("UPDATE steps SET state = 'abandoned' WHERE state = 'undone'")
            id = db.execute(
                "INSERT INTO steps (run, summary, state) VALUES (?, ?, ?)",
                (self._run_id, step.summary, "fixed" if fixed else "done"),
            ).lastrowid
            db.executemany(
                "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?)",
                ((id, row, f"{digest:016x}", *rest) for row, digest, *rest in step.decisions),
            )
            for table, rows in (("names", step.names.items()), ("different", step.different)):
                db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", ((id, *r) for r in rows))

    def undo(self) -> str | None:
        """Take the last step back, and return its summary. None if there is no such step."""
        return self._move("undone")

    def redo(self) -> str | None:
        return self._move("done")

    def _move(self, state: str) -> str | None:
        if not self.exists():
            return None
        with self._transaction("IMMEDIATE") as db:
            if step := _to_undo(db) if state == "undone" else _to_redo(db):
                db.execute("UPDATE steps SET state = ? WHERE id = ?", (state, step[0]))
            return step and step[1]

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.file, BUSY_SECONDS, isolation_level=None)) as db:
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute(f"BEGIN {kind}")
                if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                    raise UserError(
                        f"{self.file} has format version {version}, and this newkind reads up to "
                        f"{FORMAT_VERSION}. Upgrade newkind to open it."
                    )
                yield db
                db.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"Cannot use {self.file}: {error}. Check that the disk has room and that you may "
                "write there. If the file is damaged, restore it from a copy."
            ) from error


def _last(db: sqlite3.Connection, steps: str) -> int:
    return db.execute(f"SELECT max(id) FROM {steps}").fetchone()[0] or 0


def _to_undo(db: sqlite3.Connection) -> tuple[int, str] | None:
    return db.execute(
        "SELECT id, summary FROM live WHERE id = (SELECT max(id) FROM live) AND state = 'done'"
    ).fetchone()


def _to_redo(db: sqlite3.Connection) -> tuple[int, str] | None:
    return db.execute("SELECT id, summary FROM steps WHERE state = 'undone' ORDER BY id").fetchone()
