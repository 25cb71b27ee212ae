"""`newkind.Review`: what the review app does, as Python calls."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from newkind.core.errors import UserError
from newkind.review import steps
from newkind.runs.run import Run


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

    def decide(self, labels: Mapping[Any, str | None]) -> None:
        """Give each item its label. A new label makes a new class, and None takes a decision back.

        Args:
            labels: path -> label, as a dict or a pandas Series.
        """
        by_item = self._by_item(labels)
        if by_item:
            self._run.take(lambda state: steps.decide(state, by_item))

    def rename(self, label: str, name: str) -> None:
        """Name a class. The name of another class merges it into that one."""
        self._run.take(lambda state: steps.rename(state, label, name))

    def dissolve(self, label: str) -> None:
        """Take a new class away. Its items go to the other classes."""
        self._run.take(lambda state: steps.dissolve(state, label))

    def undo(self) -> None:
        """Take the last step back."""
        self._run.undo()

    def publish(self) -> str:
        """Write the decisions into the model, `assignments.csv` and the report.

        Returns:
            The model's new id.
        """
        return self._run.publish().id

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
