"""What the routes share for as long as one run is served."""

from functools import cached_property, lru_cache
from typing import Annotated

import numpy as np
from fastapi import Depends, Request

from newkind.core.errors import UserError
from newkind.review import views
from newkind.review.app import describe, replies
from newkind.review.app.pictures import Pictures
from newkind.review.mistakes import likely_mistakes
from newkind.review.queue import Queue, alike_classes
from newkind.review.search import Search
from newkind.review.words import Words, load_words, words_version
from newkind.runs import files
from newkind.runs.labels.state import State
from newkind.runs.run import Run


class ReviewSession:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.queue = Queue(run.items, run.space)
        self.search = Search(run)
        self.pictures = Pictures(run)
        self.problem = self.pictures.problem()
        # Every tab asks for the overview every few seconds.
        self._cached_overview = lru_cache(1)(self._overview)
        self._cached_is_edited = lru_cache(1)(lambda _: self._is_edited())
        self._cached_words = lru_cache(1)(lambda _: load_words(run))

    @property
    def words(self) -> Words:
        return self._cached_words(words_version(self.run))

    def item(self, id: int) -> int:
        if id >= len(self.run.items):
            raise UserError(f"This run has no item {id}.")
        return id

    def overview(self) -> replies.Overview:
        file = self.run.folder / files.ASSIGNMENTS
        written = file.stat().st_mtime_ns if file.exists() else 0
        return self._cached_overview(self.run.state, self.words, written)

    @cached_property
    def map_places(self) -> np.ndarray:
        return views.map_places(self.run.items, self.run.space)

    def _is_edited(self) -> bool:
        """Without a checksum nobody can tell, so the page does not say that it was."""
        has_checksum = (self.run.folder / files.ASSIGNMENTS_CHECKSUM).exists()
        return has_checksum and self.run.edited_copy is not None

    def _overview(self, state: State, words: Words, written: int) -> replies.Overview:
        """`written` is the time of `assignments.csv`, which each publishing changes."""
        items = state.items
        pile = items.in_pile & items.this_round
        earlier = items.in_pile & ~items.this_round
        return replies.Overview(
            title=self.run.folder.resolve().name,
            run=self.run.results.summary.run_id,
            round=int(items.rounds.max()),
            step=state.standing.step,
            undo=state.standing.undo,
            redo=state.standing.redo,
            published=self.run.is_published,
            edited=self._cached_is_edited(written),
            problem=self.problem,
            pile=int(pile.sum()),
            decided=int(state.decided[pile].sum()),
            earlier=int(earlier.sum()),
            earlier_decided=int(state.decided[earlier].sum()),
            estimate=describe.accuracy(state),
            mistakes=len(likely_mistakes(state)),
            pairs=len(alike_classes(state)),
            classes=describe.classes(state, words),
            candidates=describe.candidates(state, words),
            words=replies.WordsStatus(searchable=words.can_search, note=words.note),
        )


async def _session_of(request: Request) -> ReviewSession:
    session: ReviewSession = request.app.state.session
    return session


CurrentSession = Annotated[ReviewSession, Depends(_session_of)]
