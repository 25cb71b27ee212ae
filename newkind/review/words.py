"""Words in review: ranking items by a text, suggested names, and expected classes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from newkind.core.errors import UserError
from newkind.features.vectors import Indices
from newkind.review.candidates import IMAGES, dismissed_items, live_candidates
from newkind.runs import files
from newkind.runs.labels.state import State
from newkind.runs.names import is_unnamed
from newkind.runs.run import Run
from newkind.runs.words import RunWords, open_words, words_command
from newkind.words.naming import CLASS_SAMPLE, centre_of
from newkind.words.ranking import Ranker, best_first
from newkind.words.store import MANIFEST
from newkind.words.text_encoder import plain_words

MATCHES_KEPT = 10 * IMAGES  # for each listed name, so that decided ones can be passed over
MAX_EXPECTED = 200  # candidates at a time. More follow as those are answered
_NAMES_AT_ONCE = 32


class NamedCandidate(NamedTuple):
    items: Indices
    suggestions: list[str]
    expected: str | None = None  # the listed name that these items match best


class NoWords:
    """Review as it is without words.

    Attributes:
        note: what a person should know before they search.
    """

    can_search = False

    def __init__(self, note: str | None) -> None:
        self.note = note

    def class_suggestions(self, state: State) -> dict[int, list[str]]:
        return {}

    def candidates(self, state: State) -> list[NamedCandidate]:
        return [NamedCandidate(items, []) for items in live_candidates(state)]


class ReviewWords:
    """Holds every item's embedding in memory: 3 kB an item."""

    def __init__(self, run: Run, words: RunWords) -> None:
        self._run = run
        self._words = words
        self._namer = words.namer
        self._embeddings = words.embeddings(run.items.digests)
        rivals = words.manifest.old if words.manifest.verdict.works else ()
        self._ranker = Ranker(self._embeddings, words.name_embeddings[list(rivals)])

    @property
    def can_search(self) -> bool:
        return self._words.can_search

    @property
    def note(self) -> str | None:
        if not self.can_search:
            return _how_to_add(self._run)
        verdict = self._words.manifest.verdict
        return None if verdict.works else verdict.message

    def rank(self, items: Indices, text: str) -> Indices:
        """All of `items`; first the one that shows the text best."""
        [scores] = self._ranker.scores(self._words.query(text)[None])
        return best_first(items, scores)

    def class_suggestions(self, state: State) -> dict[int, list[str]]:
        """By index into `state.classes`, for those that have no name yet."""
        return {
            index: self._suggest(np.flatnonzero(state.labels == index))
            for index, cluster in enumerate(state.classes)
            if is_unnamed(cluster)
        }

    def candidates(self, state: State) -> list[NamedCandidate]:
        """The listed names that are clearly there, then review's own, then the other names."""
        found = [NamedCandidate(items, self._suggest(items)) for items in live_candidates(state)]
        expected = self._expected(state)
        clear = [candidate for candidate in expected if candidate.suggestions]
        unclear = [candidate for candidate in expected if not candidate.suggestions]
        return clear[:MAX_EXPECTED] + found + unclear[: max(0, MAX_EXPECTED - len(clear))]

    def _suggest(self, items: Indices) -> list[str]:
        sample = items[np.argsort(self._run.items.digests[items])[:CLASS_SAMPLE]]
        return self._namer.suggest(centre_of(self._embeddings[sample]))

    def _expected(self, state: State) -> list[NamedCandidate]:
        """The best free matches of each listed name that no class has, unless it was dismissed."""
        in_use = {plain_words(cluster.label) for cluster in state.classes}
        is_free = (state.known < 0) & ~state.set_aside
        dismissed = [set(items.tolist()) for items in dismissed_items(state)]
        candidates = []
        for name, matches in self._matches.items():
            items = matches[is_free[matches]][:IMAGES]
            if plain_words(name) in in_use or not len(items):
                continue
            if any(len(each.intersection(items.tolist())) > len(items) / 2 for each in dismissed):
                continue
            suggestions = [name] if name in self._suggest(items) else []
            candidates.append(NamedCandidate(items, suggestions, name))
        return candidates

    @cached_property
    def _matches(self) -> dict[str, Indices]:
        """Each listed name's best items in the pile, and of a group only one."""
        manifest = self._words.manifest
        if not (manifest.own_list and manifest.verdict.works):
            return {}
        items = self._run.items
        pile = np.flatnonzero(items.in_pile)
        names = manifest.names[: manifest.offered]
        matches = {}
        for start in range(0, len(names), _NAMES_AT_ONCE):
            part = slice(start, min(start + _NAMES_AT_ONCE, len(names)))
            scores = self._ranker.scores(self._words.name_embeddings[part])
            for name, row in zip(names[part], scores, strict=True):
                best = best_first(pile, row)[:MATCHES_KEPT]
                first_of_group = np.unique(items.groups[best], return_index=True)[1]
                matches[name] = best[np.sort(first_of_group)]
        return matches


Words = ReviewWords | NoWords


def words_version(run: Run) -> int:
    """Changes each time that `newkind words` finishes, which it may while review is running."""
    file = run.folder / files.WORDS / MANIFEST
    return file.stat().st_mtime_ns if file.exists() else 0


def load_words(run: Run) -> Words:
    """Words that cannot be read are reported, and do not stop a review."""
    try:
        words = open_words(run.folder)
        return NoWords(_how_to_add(run)) if words is None else ReviewWords(run, words)
    except UserError as error:
        return NoWords(str(error))


def _how_to_add(run: Run) -> str:
    return (
        f"Only paths are searched. To search by what images show, run: {words_command(run.folder)}"
    )
