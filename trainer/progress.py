"""Telling a person how far a job is: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

LINE_SECONDS = 15


class Progress:
    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._console = Console(
            file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def say(self, text: str) -> None:
        if not self._quiet:
            self._console.print(text)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    @contextmanager
    def task(self, name: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with each amount of work done."""
        bar = Bar(
            TextColumn(name),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=self._console,
            disable=self._quiet or not self._console.is_terminal,
        )
        task = bar.add_task(name, total=total, completed=done, left="")
        first, began = done, time.monotonic()
        said = began

        def advance(amount: int) -> None:
            nonlocal done, said
            done, now = done + amount, time.monotonic()
            left = f"{duration((total - done) * (now - began) / (done - first))} left"
            bar.update(task, completed=done, left=left)
            if bar.disable and now - said > LINE_SECONDS:
                self.say(f"{name}: {done / total:.0%}, {left}")
                said = now

        if bar.disable:
            self.say(f"{name}...")
            yield advance
        else:
            with bar:
                yield advance


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
