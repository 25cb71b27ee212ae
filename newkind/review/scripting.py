"""`newkind.Review`: what the review app does, as Python calls."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from newkind.core.errors import UserError
from newkind.review import steps
from newkind.review.preview import preview
from newkind.review.queue import Queue
from newkind.runs.run import Run


class Question(NamedTuple):
    """An item that is worth a person's look."""

    path: str
    label: str  # the prediction
    confidence: float


class Review:
    """A run's decisions. Each call is saved at once, as one step that `undo` takes back.

    It shares them with `newkind review`, which may be open at the same time. An item is named by
    its path in `assignments.csv`, and a box by `PATH#xywh=10,20,300,400`.
    """

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._run = Run(Path(run).expanduser())

    @property
    def classes(self) -> list[str]:
        """The labels of the classes as they are now."""
        return [each.label for each in self._run.state.classes]

    def next(self, count: int = 20) -> list[Question]:
        """The undecided items of this round whose labels would help the model most."""
        state = self._run.state
        return [
            Question(
                path=state.items.paths[item],
                label=state.classes[state.labels[item]].label,
                confidence=float(state.confidence[item]),
            )
            for item in self._queue.next(state, count)
        ]

    def decide(self, labels: Mapping[Any, str | None]) -> None:
        """Give each item its label. A new label makes a new class, and None takes a decision back.

        Args:
            labels: path -> label, as a dict or a pandas Series.
        """
        by_item = self._by_item(labels)
        if by_item:
            self._run.take(lambda state: steps.decide(state, by_item))

    def reject(self, labels: Mapping[Any, str]) -> None:
        """Say of each item that it is not of that class."""
        rejected = [(item, label) for item, label in self._by_item(labels).items() if label]
        if rejected:
            self._run.take(lambda state: steps.decide(state, {}, rejected))

    def rename(self, label: str, name: str) -> None:
        """Name a class. The name of another class merges it into that one."""
        self._run.take(lambda state: steps.rename(state, label, name))

    def dissolve(self, label: str) -> None:
        """Take a new class away. Its items go to the other classes."""
        self._run.take(lambda state: steps.dissolve(state, label))

    def undo(self) -> None:
        """Take the last step back."""
        self._run.undo()

    def publish(self, *, accept_worse: bool = False) -> str:
        """Write the decisions into the model, `assignments.csv` and the report.

        Args:
            accept_worse: publish even a model that is clearly worse than the published one.

        Returns:
            The model's new id.
        """
        draft = self._run.draft()
        if not accept_worse:
            found = preview(self._run, draft)
            if found.verdict == "worse":
                raise UserError(f"{found.message} To publish it anyway, pass accept_worse=True.")
        return self._run.publish(draft).id

    @cached_property
    def _queue(self) -> Queue:
        return Queue(self._run.items, self._run.space)

    def _by_item(self, labels: Mapping[Any, str | None]) -> dict[int, str | None]:
        if not hasattr(labels, "items"):
            raise UserError("Give a dict from path to label, such as {'a.jpg': 'owl'}.")
        by_item: dict[int, str | None] = {}
        for path, label in labels.items():
            if not isinstance(label, str | None):
                raise UserError(f"The label of {path!r} is {label!r}. Give a text, or None.")
            item = self._run.items.find(str(path))
            if by_item.setdefault(item, label) != label:
                raise UserError(f"{path!r} is both {by_item[item]!r} and {label!r}. Keep one.")
        return by_item
