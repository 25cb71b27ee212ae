"""Reading and writing `review.sqlite`. Steps are only ever added, or marked as undone."""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from newkind.core.atomic import replacing
from newkind.core.errors import UserError
from newkind.runs import files
from newkind.runs.decisions import Decision, HistoryEntry, Rejection, Standing, Step, class_ids
from newkind.runs.folder import CannotWrite
from newkind.runs.log import schema
from newkind.runs.log.replay import (
    ClassRef,
    Naming,
    StepRow,
    Steps,
    StoredDecision,
    StoredRejection,
    StoredStep,
    replay,
    reverted_ids,
)

BUSY_SECONDS = 30


class DecisionLog:
    """The first step makes or migrates the file, so looking at a run leaves it as it was.

    Until then, a later round's log is the one that it inherited. One thread at a time may use
    an instance, and writers hold the run's lock.
    """

    def __init__(self, run: Path, run_id: str, name: str = files.DECISIONS) -> None:
        self._own = run / name
        self._inherited = run / files.INHERITED
        self._run_id = run_id
        self._stored: dict[int, StoredStep] = {}  # by token, so that each step is read only once
        self._version: object = None
        self._steps: Steps = ()
        self._standing = Standing()

    @property
    def file(self) -> Path:
        return self._inherited if not self._own.exists() and self._inherited.exists() else self._own

    def exists(self) -> bool:
        return self.file.exists()

    def standing(self) -> Standing:
        """The same object for as long as the file stays the same."""
        self._refresh()
        return self._standing

    def standing_after(self, step: int) -> Standing:
        """What a person has decided in this run since a step, with the classes' names of now."""
        self._refresh()
        steps = [
            (row, stored if row.id > step and row.state != "fixed" else stored.names_only())
            for row, stored in self._steps
        ]
        return replace(replay(steps, self._run_id), set_aside=self._standing.set_aside)

    def last_step(self) -> int:
        """The id of the last step that is not undone."""
        self._refresh()
        return max((row.id for row, _ in self._steps if row.state != "undone"), default=0)

    def has_ever_decided(self) -> bool:
        """Whether any step may have changed a prediction, even if it was undone later."""
        if not self.exists():
            return False
        with self._reading() as db:
            [[found]] = db.execute(
                "SELECT EXISTS (SELECT 1 FROM decisions) OR EXISTS (SELECT 1 FROM rejections)"
                " OR EXISTS (SELECT 1 FROM names WHERE label IS NULL)"
            )
        return bool(found)

    def history(self) -> list[HistoryEntry]:
        """A person's steps that are not undone, newest first."""
        self._refresh()
        reverted = reverted_ids(self._steps)
        return [
            HistoryEntry(
                row.id, step.time, step.summary, row.id in reverted, row.id not in reverted
            )
            for row, step in reversed(self._steps)
            if row.state == "done"
        ]

    def cluster_ids(self) -> list[int]:
        """All that were ever named, also in steps that were undone."""
        if not self.exists():
            return []
        with self._reading() as db:
            return [id for (id,) in db.execute("SELECT DISTINCT cluster FROM names")]

    def every_name(self) -> set[tuple[int, str | None]]:
        """Each label that a cluster ever had, with the cluster's id."""
        if not self.exists():
            return set()
        with self._reading() as db:
            return set(db.execute("SELECT cluster, label FROM names"))

    def add(self, step: Step, *, fixed: bool = False) -> None:
        """The step is on disk when this returns. A fixed one cannot be undone or reverted."""
        self.add_all([step], fixed=fixed)

    def add_all(self, steps: Iterable[Step], *, fixed: bool = False) -> None:
        """Save steps that all refer to the classes as they are now."""
        before = self.standing()
        with self._writing() as db:
            if not fixed:
                db.execute("UPDATE steps SET state = 'abandoned' WHERE state = 'undone'")
            for step in steps:
                id = db.execute(
                    "INSERT INTO steps (run, summary, state, reverts, token)"
                    " VALUES (?, ?, ?, ?, random())",
                    (self._run_id, step.summary, "fixed" if fixed else "done", step.reverts),
                ).lastrowid
                for table, rows in _rows_of(step, before).items():
                    if rows:
                        places = ", ".join("?" * len(rows[0]))
                        db.executemany(f"INSERT INTO {table} VALUES ({id}, {places})", rows)

    def undo(self) -> None:
        with self._writing() as db:
            db.execute(
                "UPDATE steps SET state = 'undone'"
                " WHERE id = (SELECT max(id) FROM steps WHERE state = 'done')"
            )

    def redo(self) -> None:
        with self._writing() as db:
            db.execute(
                "UPDATE steps SET state = 'done'"
                " WHERE id = (SELECT min(id) FROM steps WHERE state = 'undone')"
            )

    def _refresh(self) -> None:
        version = self._file_version()
        if version == self._version:
            return
        self._steps = self._read_steps() if version else ()
        self._standing = replay(self._steps, self._run_id, inherited=self._inherited.exists())
        self._version = version

    def _file_version(self) -> object:
        try:
            status = self.file.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, self._last_change()

    def _last_change(self) -> object:
        """A file's time may be too coarse to show two writes in quick succession."""
        with self._connection() as db:
            if schema.version(db) < schema.FORMAT_VERSION:
                return None
            return db.execute(
                "SELECT (SELECT token FROM steps ORDER BY id DESC LIMIT 1),"
                " (SELECT count(*) FROM steps WHERE state = 'undone')"
            ).fetchone()

    def _read_steps(self) -> Steps:
        with self._reading() as db:
            found = db.execute(
                "SELECT id, state, reverts, token FROM steps WHERE state != 'abandoned' ORDER BY id"
            )
            rows = list(map(StepRow._make, found))
            unread = [row for row in rows if row.token not in self._stored]
            if unread:
                read = _read_from(db, unread[0].id)
                self._stored.update((row.token, read[row.id]) for row in unread)
        return [(row, self._stored[row.token]) for row in rows]

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as db:
            if schema.version(db) == schema.FORMAT_VERSION:
                db.execute("BEGIN")
                yield db
                return
            with closing(sqlite3.connect(":memory:")) as copy:
                db.backup(copy)
                schema.migrate(copy)
                yield copy

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        if self.file != self._own:
            with replacing(self._own) as aside:
                shutil.copyfile(self._inherited, aside)
        with self._connection() as db:
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("BEGIN IMMEDIATE")
            schema.migrate(db)
            yield db
            db.execute("COMMIT")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.file, BUSY_SECONDS, isolation_level=None)) as db:
                version = schema.version(db)
                if version > schema.FORMAT_VERSION:
                    raise UserError(
                        f"{self.file} has format version {version}, and this newkind reads up to "
                        f"{schema.FORMAT_VERSION}. Upgrade newkind to open it."
                    )
                yield db
        except sqlite3.DatabaseError as error:
            kind = CannotWrite if isinstance(error, sqlite3.OperationalError) else UserError
            raise kind(
                f"Cannot use {self.file}: {error}. Check that the disk has room and that you may "
                "write there. If the file is damaged, restore it from a copy."
            ) from error


def _rows_of(step: Step, before: Standing) -> dict[str, list[tuple[object, ...]]]:
    """Table -> the step's rows, without their first column, which is the step's id."""
    ids_before = class_ids(before.names)
    unchanged = {id: name for id, name in before.names.items() if step.names.get(id, name) == name}
    ids = class_ids(unchanged | dict(step.names))

    def class_until_now(cluster: int) -> int | None:
        return ids_before.get(before.names.get(cluster) or "")

    decided = {(d.row, d.digest, d.label) for d in before.decisions} if step.rejections else set()
    return {
        "decisions": [
            (d.row, _hex(d.digest), d.path, d.label, d.checked, d.guess, ids.get(d.label or ""))
            for d in step.decisions
        ],
        "rejections": [
            (row, _hex(digest), path, label, ids.get(label), (row, digest, label) in decided)
            for row, digest, path, label in step.rejections
        ],
        "names": [(id, label, class_until_now(id)) for id, label in step.names.items()],
        "different": [(a, b, ids.get(a), ids.get(b)) for a, b in step.different],
        "dismissed": [(" ".join(map(_hex, digests)),) for digests in step.dismissed],
        "set_aside": [(_hex(digest),) for digest in step.set_aside],
    }


def _read_from(db: sqlite3.Connection, first: int) -> dict[int, StoredStep]:
    """Id -> step, for the steps from `first` on."""
    found = db.execute("SELECT id, run, time, summary FROM steps WHERE id >= ?", [first])
    steps = {id: StoredStep(run, time, summary) for id, run, time, summary in found}

    def select(columns: str, table: str) -> sqlite3.Cursor:
        query = f"SELECT step, {columns} FROM {table} WHERE step >= ? ORDER BY step, rowid"
        return db.execute(query, [first])

    for id, row, digest, path, label, class_id, withdraws in select(
        "row, digest, path, label, class, withdraws", "rejections"
    ):
        step = steps[id]
        rejection = Rejection(row, int(digest, 16), path, label)
        step.rejections.append(StoredRejection(id, rejection, ClassRef(step.run, class_id, label)))
        if withdraws:
            step.decisions[row, rejection.digest] = None

    for id, position, row, digest, path, label, checked, guess, class_id in select(
        "rowid, row, digest, path, label, checked, guess, class", "decisions"
    ):
        step = steps[id]
        decision = Decision(row, int(digest, 16), path, label, bool(checked))
        item = (row, decision.digest)
        if label is None:
            step.decisions[item] = None
            step.cleared.append(item)
        else:
            of = ClassRef(step.run, class_id, label)
            step.decisions[item] = StoredDecision(position, decision, of)
        if guess is not None:
            step.sample[item] = guess == label

    for id, cluster, label, class_id in select("cluster, label, class", "names"):
        steps[id].names.append(Naming(cluster, label, class_id))
    for id, a, a_class, b, b_class in select("a, a_class, b, b_class", "different"):
        run = steps[id].run
        steps[id].different.append((ClassRef(run, a_class, a), ClassRef(run, b_class, b)))
    for id, digests in select("digests", "dismissed"):
        steps[id].dismissed.append(frozenset(int(digest, 16) for digest in digests.split()))
    for id, digest in select("digest", "set_aside"):
        steps[id].set_aside.append(int(digest, 16))
    return steps


def _hex(digest: int) -> str:
    """SQLite's integers are signed, and too small for half of all digests."""
    return f"{digest:016x}"
