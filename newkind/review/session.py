"""A run under review. Several tabs, servers and commands may work on one at the same time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from newkind.core.card import FILE as CARD
from newkind.core.card import model_folder
from newkind.core.errors import UserError
from newkind.review.items import Items
from newkind.review.space import Space
from newkind.review.state import State
from newkind.runs.assignments import open_run
from newkind.runs.decisions import DecisionLog, Step

_LOCK = ".review.lock"


class Conflict(UserError):
    """The request made sense for an earlier state of the review, but not for this one."""


class Review:
    def __init__(self, run: Path) -> None:
        self.run = run
        self.results, self.card = open_run(run)
        self.items = Items(self.results)
        self._log = DecisionLog(run, self.card.run_id)
        self._threads = threading.RLock()
        self._latest: tuple[object, State] | None = None

    @cached_property
    def space(self) -> Space:
        return Space(self.results, self.items.groups)

    @property
    def state(self) -> State:
        """As the files have it now, whoever changed them."""
        with self._threads:
            card = (model_folder(self.run) / CARD).stat()
            version = (self._log.position(), card.st_mtime_ns, card.st_ino)
            if self._latest is None or self._latest[0] != version:
                results, self.card = open_run(self.run)
                if results.summary.run_id != self.results.summary.run_id:
                    raise Conflict("The run was trained again. Start `newkind review` again.")
                standing = self._log.standing()
                state = State(self.results, self.card, self.items, lambda: self.space, standing)
                self._latest = version, state
            return self._latest[1]

    def take(self, make: Callable[[State], Step]) -> Step:
        """Record the step that `make` derives from the current state."""
        with self._writing() as state:
            step = make(state)
            if not state.standing.names:  # publishing changes the card's, so undo needs these
                self._log.add(Step("Begin", names=state.names), fixed=True)
            self._log.add(step)
        return step

    def undo(self, expected: int | None = None) -> str:
        """Take the last step back; with `expected`, only if it is the step of that number."""
        with self._writing() as state:
            if expected not in (None, state.standing.step):
                raise Conflict("Another tab has made a change since. Look at it, then undo.")
            if (summary := self._log.undo()) is None:
                raise Conflict("There is nothing to undo.")
        return summary

    def redo(self) -> str:
        with self._writing():
            if (summary := self._log.redo()) is None:
                raise Conflict("There is nothing to redo.")
        return summary

    @contextmanager
    def _writing(self) -> Iterator[State]:
        with self._threads, FileLock(self.run / _LOCK):
            yield self.state
