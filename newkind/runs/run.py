"""`Run`: a finished run's folder, its decisions, and each item's label now."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.runs import files, publishing, staging
from newkind.runs.assignments import Assignment, assignments_of, sort_blocks
from newkind.runs.decisions import HistoryEntry, Step
from newkind.runs.folder import locked
from newkind.runs.history import first_free_id
from newkind.runs.images import RunImages
from newkind.runs.labels.items import Items
from newkind.runs.labels.space import Space
from newkind.runs.labels.state import State
from newkind.runs.log.store import DecisionLog
from newkind.runs.publishing import Draft
from newkind.runs.report.page import render_report
from newkind.runs.results import Results
from newkind.runs.reviewed import Reviewed

log = logging.getLogger(__name__)


class Conflict(UserError):
    """The request made sense for an earlier state of the review, but not for this one."""


class Change(NamedTuple):
    """What one step, undo or redo did, with no other client's step in between."""

    step: int  # the last step in force afterwards
    summary: str
    before: State
    after: State


class Run:
    """Several tabs, servers and commands may work on one run at the same time.

    Args:
        shards: where this round's shards are, if they have moved.
    """

    def __init__(self, folder: Path, shards: str | None = None) -> None:
        self.folder = folder
        self.results = Results(folder)
        self.log = DecisionLog(folder, self.results.summary.run_id)
        self._shards = shards
        self._threads = threading.RLock()
        self._card_version: object = None
        self._state: State | None = None
        self._draft: Draft | None = None
        self._refresh()

    # What the run holds.

    @property
    def card(self) -> ModelCard:
        """The model's card, as last published."""
        with self._threads:
            self._refresh()
            return self._card

    @cached_property
    def items(self) -> Items:
        return Items(self.results)

    @cached_property
    def space(self) -> Space:
        return Space(self.results, self.items.groups)

    @cached_property
    def dataset(self) -> Dataset | None:
        """This round's shards. None if the run has been taken away from them."""
        if self._shards is not None:
            return Dataset(self._shards)
        try:
            return Dataset(self.results.shards)
        except (UserError, OSError):
            return None

    @cached_property
    def images(self) -> Dataset | RunImages | None:
        """The images of all rounds, by the rows that items have."""
        if not self.results.summary.earlier:
            return self.dataset
        return RunImages(self.results, self.dataset)

    # Each item's label now.

    @property
    def state(self) -> State:
        """As the files have it now, whoever changed them."""
        with self._threads:
            self._refresh()
            standing = self.log.standing()
            if self._state is None or self._state.standing is not standing:
                self._state = State(
                    self.results, self._card, self.items, lambda: self.space, standing
                )
            return self._state

    def assignments(
        self, *, labelled: bool = False, this_round: bool = False, quiet: bool = False
    ) -> Iterator[Assignment]:
        """Each item of the pile with its label now: what publishing has written, or would write.

        Args:
            labelled: give the labelled items instead, with any correction made in review.
            this_round: leave out the items of earlier rounds.
            quiet: do not warn if the run is too old to hold those.
        """
        summary = self.results.summary
        if summary.previous_run and not (summary.earlier or labelled or this_round or quiet):
            log.warning(
                "%s was trained by an earlier newkind, and holds only its own round's images. To "
                "join all rounds, run `newkind discover --from %s` with a new --out.",
                self.folder,
                self.folder,
            )
        with self._threads:
            set_aside = self.log.standing().set_aside
            if self.is_published:
                card, reviewed = self._card, self._reviewed
            else:
                _, card, reviewed = self.draft()
        blocks = sort_blocks(self.results, card, reviewed, earlier=not this_round)
        return assignments_of(self.results, blocks, card, labelled=labelled, set_aside=set_aside)

    # Decisions.

    def take(self, make: Callable[[State], Step]) -> Change:
        """Save the step that `make` derives from the current state."""
        with self._deciding() as before:
            step = make(before)
            if not before.standing.names:  # publishing changes the card's, so undo needs these
                self.log.add(Step("Begin", names=before.names), fixed=True)
            self.log.add(step)
            return self._change(step.summary, before)

    def undo(self, expected: int | None = None) -> Change:
        """Take the last step back; with `expected`, only if it is the step with that id."""
        with self._deciding() as before:
            if expected not in (None, before.standing.step):
                raise Conflict("Another tab has made a change since. Look at it, then undo.")
            if before.standing.undo is None:
                raise Conflict("There is nothing to undo.")
            self.log.undo()
            return self._change(before.standing.undo, before)

    def redo(self) -> Change:
        with self._deciding() as before:
            if before.standing.redo is None:
                raise Conflict("There is nothing to redo.")
            self.log.redo()
            return self._change(before.standing.redo, before)

    def revert(self, step: int) -> Change:
        """Cancel any step of the history, and keep all later ones. This is a step itself."""

        def reverting(_: State) -> Step:
            for entry in self.log.history():
                if entry.id == step and entry.revertible:
                    return Step(f"Revert: {entry.summary}", reverts=step)
            raise Conflict("That step has already been undone or reverted.")

        return self.take(reverting)

    def history(self) -> list[HistoryEntry]:
        """The steps that a person took, newest first."""
        with self._threads:
            return self.log.history()

    def set_aside(self, rows: Iterable[int]) -> None:
        """Add the items at these rows to the test set, which no later fit or round learns from."""
        items = self.items.at_rows(np.fromiter(rows, np.int64))
        digests = set(self.items.digests[items[items >= 0]].tolist())
        with self._deciding() as state:
            added = sorted(digests - state.standing.set_aside)
            if added:
                self.log.add(Step("Set a test set aside", set_aside=added), fixed=True)

    # Publishing.

    @property
    def is_published(self) -> bool:
        """Whether the model, `assignments.csv` and the report show the decisions as they stand."""
        with self._threads:
            self._refresh()
            if self._reviewed is None and not self.log.exists():
                return True
            return publishing.shows(self._card, self._reviewed, self.state)

    @property
    def edited_copy(self) -> Path | None:
        """If a person has edited `assignments.csv`: where the next publishing will keep it."""
        return staging.edited_copy(self.folder)

    def draft(self) -> Draft:
        """What publishing would write now. Nothing is written."""
        with self._threads:
            state, card, draft = self.state, self._card, self._draft
        if draft is None or draft.state is not state:
            self._draft = draft = publishing.draft(state, card)
        return draft

    def publish(self, draft: Draft | None = None) -> ModelCard:
        """Write the decisions into the model, `assignments.csv` and the report.

        Args:
            draft: what the person has agreed to. If a step came since, nothing is written.
        """
        with staging.publishing_lock(self.folder):
            if draft is not None and draft.state.standing is not self.state.standing:
                raise Conflict("A decision was made since the preview. Look at it again.")
            reviewed = (draft or self.draft()).reviewed
            card = reviewed.applied_to(self.card)  # an export may have added a precision since
            self._write(card, reviewed)
        return card

    def write_outputs(self) -> None:
        """After training or an export: write `assignments.csv` and the report.

        What was published stays published, and so do earlier rounds' decisions. Decisions of this
        round that are not published stay so.
        """
        with staging.publishing_lock(self.folder):
            if self.is_published or self._reviewed or self.history():
                self._write(self._card, self._reviewed)
            else:
                self.publish()

    def write_report(self) -> None:
        with staging.publishing_lock(self.folder):
            card = self.card
            report = self.folder / files.REPORT
            render_report(report, self.results, card, self._reviewed, self.dataset)

    def first_free_id(self) -> int:
        """No cluster of this round or of an earlier one has had this id, or any above it."""
        return max(first_free_id(self.folder), max(self.state.names) + 1)

    def _write(self, card: ModelCard, reviewed: Reviewed | None) -> None:
        publishing.write_files(self.results, card, reviewed, self.dataset)

    def _change(self, summary: str, before: State) -> Change:
        after = self.state
        return Change(after.standing.step, summary, before, after)

    @contextmanager
    def _deciding(self) -> Iterator[State]:
        with self._threads, locked(self.folder, files.DECISIONS_LOCK):
            yield self.state

    def _refresh(self) -> None:
        """Read the card and what was published with it again, if they have changed."""
        version = [_stamp(self.folder / name) for name in (files.CARD, files.REVIEWED)]
        if version == self._card_version:
            return
        if not self.folder.is_dir():
            raise Conflict(
                f"{self.folder} has been moved or deleted. Open the run where it is now."
            )
        summary = self.results.summary
        if Results(self.folder).summary.run_id != summary.run_id:
            raise Conflict("The run was trained again. Start `newkind review` again.")
        card = ModelCard.load(self.folder)
        card_ids = [cluster.id for cluster in card.without_head().clusters]
        if card.run_id != summary.run_id or card_ids != [c.id for c in summary.clusters]:
            raise UserError(
                f"The model in {self.folder} comes from another run than its results do. "
                "Run `newkind export RUN` on that folder."
            )
        staging.complete(self.folder, card.id)
        self._reviewed: Reviewed | None = Reviewed.load(self.results)
        self._card: ModelCard = self._reviewed.applied_to(card) if self._reviewed else card
        self._card_version = version
        self._state = None


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns
