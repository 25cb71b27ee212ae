"""Telling a person how far a job is: a bar on a terminal, and log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

LINE_SECONDS = 15

log = logging.getLogger(__name__)


class _Stdout(logging.Handler):
    """Looks `sys.stdout` up for each line, because a bar replaces it while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        print(level + self.format(record), flush=True)


def log_to_stdout() -> None:
    """Print the `newkind` logger's messages, unless the program has given it a handler or level."""
    logger = logging.getLogger("newkind")
    if not logger.handlers and not logger.level:
        logger.addHandler(_Stdout())
        logger.setLevel(logging.INFO)
        logger.propagate = False


class Task:
    def __init__(self, name: str, total: int, done: int, bar: bars.Progress) -> None:
        self._name = name
        self._total = total
        self._done = self._first = done
        self._bar = bar
        self._id = bar.add_task(name, total=total or None, completed=done, left="")
        self._began = self._logged = time.monotonic()

    def advance(self, amount: int = 1) -> None:
        self.update(self._done + amount, self._total)

    def update(self, done: int, total: int) -> None:
        self._done = done
        self._total = total
        now = time.monotonic()
        pace = (now - self._began) / max(1, done - self._first)
        left = f"{duration((total - done) * pace)} left"
        self._bar.update(self._id, completed=done, total=total, left=left)
        if self._bar.disable and now - self._logged > LINE_SECONDS:
            log.info("%s: %.0f%%, %s", self._name, 100 * done / max(1, total), left)
            self._logged = now


@contextmanager
def progress(name: str, total: int = 0, done: int = 0, *, quiet: bool = False) -> Iterator[Task]:
    """Show a piece of work. A total that is not known yet comes with `Task.update`.

    A `quiet` piece is not announced in a log, and its bar is erased when it ends.
    """
    console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True)
    bar = bars.Progress(
        bars.TextColumn(name),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[left]}"),
        console=console,
        transient=quiet,
        disable=not (console.is_terminal and log.isEnabledFor(logging.INFO)),
    )
    if bar.disable and total and not quiet:  # with no total, the input is yet to be found
        log.info("%s...", name)
    with nullcontext() if bar.disable else bar:
        yield Task(name, total, done, bar)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
