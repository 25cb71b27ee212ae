"""What each route does. docs/review.md describes the replies."""

import tempfile
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from starlette.responses import Response

from newkind.core.boxes import split_name
from newkind.core.errors import UserError
from newkind.core.tables import parse_table
from newkind.datasets.dataset import Dataset
from newkind.review import corrections, steps, views
from newkind.review.app import messages
from newkind.review.app.pictures import Pictures
from newkind.review.estimate import estimate
from newkind.review.queue import Queue, alike_classes, likely_mistakes
from newkind.runs import assignments, files
from newkind.runs.candidates import read_candidates
from newkind.runs.decisions import Step
from newkind.runs.labels.state import State
from newkind.runs.names import is_unnamed
from newkind.runs.run import Conflict, Run

EXAMPLES = 16  # of each half of a split, and of each class of a pair
MAX_CANDIDATES = 100

Json = dict[str, Any]


class Api:
    def __init__(self, review: Run, dataset: Dataset | None) -> None:
        self._review, self._dataset, self._items = review, dataset, review.items
        self._queue = Queue(review.items, review.space)
        self._pictures = Pictures(review.items, dataset, review.card.preprocessing.levels)
        self._problem = self._pictures.problem()
        ranked = read_candidates(review.results)[:MAX_CANDIDATES]
        self._candidates = [review.items.at_rows(rows) for rows in ranked]
        # Every tab keeps asking. Both take the time at which assignments.csv was last written.
        self._overview = lru_cache(1)(lambda state, _: self._summarise(state))
        self._is_edited = lru_cache(1)(lambda _: review.edited_copy is not None)

    def state(self) -> Json:
        state = self._review.state
        file = self._review.folder / files.ASSIGNMENTS
        written = file.stat().st_mtime_ns if file.exists() else 0
        return self._overview(state, written) | {"edited": self._is_edited(written)}

    def listing(self, query: messages.Listing) -> Json:
        state = self._review.state
        chosen = views.shown(state, query.show)
        if query.burst is not None:
            burst = np.flatnonzero(self._items.bursts == self._items.bursts[self._id(query.burst)])
            return {"ids": sorted(burst.tolist(), key=self._items.paths.__getitem__)}
        if query.label is not None:
            chosen = chosen & (state.labels == steps.class_of(state, query.label))
        items = np.flatnonzero(chosen)
        if query.candidate is not None:
            if query.candidate > len(self._candidates):
                raise UserError(f"This run has {len(self._candidates)} candidates.")
            members = self._candidates[query.candidate - 1]
            items = views.by_likeness(state, np.intersect1d(items, members), members)
        elif query.like is not None:
            items = views.by_likeness(state, items, np.array([self._id(query.like)]))
        elif query.near is not None:
            core = views.core_of(state, steps.class_of(state, query.near))
            items = views.by_likeness(state, items, core)
        else:
            items = views.ordered(state, items, query.order)
        return {"ids": items.tolist()}

    def items(self, query: messages.Ids) -> Json:
        return {"images": _describe(self._review.state, map(self._id, query.ids))}

    def picture(self, query: messages.Picture) -> Response:
        jpeg = self._pictures.jpeg(self._id(query.id), query.side)
        # The page puts the run's id in the address, so another run on this port is not confused.
        return Response(jpeg, 200, {"Cache-Control": "private, max-age=86400"}, "image/jpeg")

    def next(self, page: messages.Page) -> Json:
        state = self._review.state
        reasons = self._queue.next(state, page.count)
        return {"images": [i | {"reason": reasons[i["id"]]} for i in _describe(state, reasons)]}

    def sample(self, page: messages.Page) -> Json:
        state = self._review.state
        return {"images": _describe(state, self._queue.random(state, page.count).tolist())}

    def mistakes(self, page: messages.Page) -> Json:
        state = self._review.state
        suspects = likely_mistakes(state)
        images = _describe(state, list(suspects)[: page.count])
        return {
            "images": [i | {"suggested": state.classes[suspects[i["id"]]].label} for i in images]
        }

    def pairs(self, page: messages.Page) -> Json:
        state = self._review.state

        def side(label: int) -> Json:
            members = views.ordered(state, np.flatnonzero(state.labels == label), "typical")
            spread = members[:: max(1, len(members) // (2 * EXAMPLES))]  # over its better half
            return {"label": state.classes[label].label, "ids": spread[:EXAMPLES].tolist()}

        return {"pairs": [list(map(side, pair)) for pair in alike_classes(state)[: page.count]]}

    def halves(self, query: messages.OneClass) -> Json:
        state = self._review.state
        parts = views.halves(state, steps.class_of(state, query.label))
        return {"halves": [{"size": len(part), "ids": part[:EXAMPLES].tolist()} for part in parts]}

    def map(self) -> Json:
        state, pile = self._review.state, np.flatnonzero(self._items.in_pile)
        x, y = self._places.T.round(4).tolist()
        names, classes = [c.label for c in state.classes], state.labels[pile].tolist()
        return {"ids": pile.tolist(), "x": x, "y": y, "classes": classes, "labels": names}

    def assignments(self) -> Response:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, files.ASSIGNMENTS)
            assignments.write_rows(file, self._review.assignments(this_round=True))
            return Response(file.read_bytes(), media_type="text/csv")

    def decide(self, body: messages.Verdicts) -> Json:
        labels: dict[int, str | None] = {}
        for verdict in body.decisions:
            if verdict.id is None:
                item = self._items.find(verdict.path or "", verdict.box)
            else:
                item = self._id(verdict.id)
            if labels.setdefault(item, verdict.label) != verdict.label:
                raise UserError(f"{self._items.paths[item]!r} is given two labels. Keep one.")

        def step(state: State) -> Step:
            drawn = self._queue.random(state, len(labels)).tolist() if body.sample else labels
            if set(drawn) != labels.keys():
                raise Conflict("A spot check must answer a whole, current page of /api/sample.")
            return steps.decide(state, labels, drawn=body.sample)

        return self._change(lambda: self._review.take(step).summary)

    def rename(self, body: messages.Rename) -> Json:
        return self._take(lambda state: steps.rename(state, body.label, body.name))

    def dissolve(self, body: messages.OneClass) -> Json:
        return self._take(lambda state: steps.dissolve(state, body.label))

    def keep_apart(self, body: messages.TwoClasses) -> Json:
        return self._take(lambda state: steps.keep_apart(state, body.label, body.other))

    def undo(self, body: messages.Undo) -> Json:
        return self._change(lambda: self._review.undo(body.step).summary)

    def redo(self) -> Json:
        return self._change(lambda: self._review.redo().summary)

    def import_csv(self, data: bytes) -> Json:
        rows = parse_table(data, "The file", corrections.COLUMNS, corrections.OPTIONAL)
        return self._change(lambda: corrections.import_rows(self._review, rows, "The file"))

    def publish(self) -> Json:
        kept = self._review.edited_copy
        card = self._review.publish()
        return {"model": card.id, "kept": kept and str(kept)}

    def _take(self, make: Callable[[State], Step]) -> Json:
        return self._change(lambda: self._review.take(make).summary)

    def _change(self, act: Callable[[], str]) -> Json:
        """Act, predict the pile again, and say what came of it."""
        before, summary, after = self._review.state, act(), self._review.state
        same = np.array([after.index.get(cluster.label, -1) for cluster in before.classes])
        moved = (same[before.labels] != after.labels) & (before.said < 0) & (after.said < 0)
        return {"summary": summary, "step": after.standing.step, "changed": int(moved.sum())}

    def _id(self, id: int) -> int:
        if id >= len(self._items):
            raise UserError(f"This run has no item {id}.")
        return id

    @cached_property
    def _places(self) -> np.ndarray:
        return views.map_places(self._items, self._review.space)

    def _summarise(self, state: State) -> Json:
        standing, results, pile = state.standing, self._review.results, self._items.in_pile
        measured = estimate(standing.sample)
        return {
            "title": self._review.folder.resolve().name,
            "run": results.summary.run_id,
            "step": standing.step,
            "undo": standing.undo,
            "redo": standing.redo,
            "published": self._review.is_published,
            "problem": self._problem,
            "pile": int(pile.sum()),
            "decided": int((state.decided & pile).sum()),
            "estimate": measured and measured._asdict() | {"since": standing.since_sample},
            "mistakes": len(likely_mistakes(state)),
            "pairs": len(alike_classes(state)),
            "classes": _classes(state),
            "candidates": [
                {"ids": members.tolist(), "decided": int(state.decided[members].sum())}
                for members in self._candidates
            ],
        }


def _classes(state: State) -> list[Json]:
    """Those that have an item, and all old ones."""
    pile, count = state.items.in_pile, len(state.classes)
    sizes, decided, labelled = (
        np.bincount(state.labels[kind], minlength=count).tolist()
        for kind in (pile, pile & state.decided, ~pile)
    )
    typical_last = np.argsort(state.typicality)
    covers = dict(zip(state.labels[typical_last].tolist(), typical_last.tolist(), strict=True))
    return [
        {
            "label": cluster.label,
            "cluster": cluster.id,
            "status": cluster.status,
            "unnamed": is_unnamed(cluster),
            "size": sizes[at],
            "decided": decided[at],
            "labelled": labelled[at],
            "cover": covers.get(at),
        }
        for at, cluster in enumerate(state.classes)
        if at in covers or cluster.status == "old"
    ]


def _describe(state: State, ids: Iterable[int]) -> list[Json]:
    def describe(id: int) -> Json:
        path, box = split_name(state.items.paths[id])
        ranked = zip(state.ranking.classes[id], state.ranking.probabilities[id], strict=True)
        return {
            "id": id,
            "path": path,
            **(box._asdict() if box else {}),
            "label": state.classes[state.labels[id]].label,
            "confidence": round(float(state.confidence[id]), 4),
            "source": "person" if state.said[id] >= 0 else "model",
            "labelled": not state.items.in_pile[id],
            "alternatives": [
                {"label": state.classes[label].label, "confidence": round(float(confidence), 4)}
                for label, confidence in ranked
                if label != state.labels[id] and confidence > 0
            ],
        }

    return [describe(id) for id in ids]
