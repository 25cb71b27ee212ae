"""A simulated person who reviews a run through the same routes as the page.

The person knows each image's true class, and errs on a share of the images that they look at.
"""

from collections import Counter
from functools import cached_property
from typing import Any, Protocol

import numpy as np

PAGE = 10
CLEAR_MAJORITY = 0.6  # of the images on a screen, for the person to take them for one class
LOOKED_AT = 6  # images of a cluster, before naming it
MOST_GROW_PAGES = 10

Json = dict[str, Any]


class Routes(Protocol):
    def get(self, route: str, **query: Any) -> Json: ...

    def post(self, route: str, **body: Any) -> Json: ...


class Person:
    """
    Attributes:
        seen: the paths of the images that they have looked at.
    """

    def __init__(self, app: Routes, truth: dict[str, str], error_rate: float, seed: int) -> None:
        self.app = app
        self.truth = truth
        self.seen: set[str] = set()
        self._error_rate = error_rate
        self._names = sorted(set(truth.values()))
        self._random = np.random.default_rng(seed)

    def predictions(self) -> dict[str, str]:
        """Path -> label, for the whole pile."""
        pile = self.app.get("map")
        classes = zip(pile["ids"], pile["classes"], strict=True)
        return {self._paths[id]: pile["labels"][at] for id, at in classes}

    def classes(self) -> list[Json]:
        return self.app.get("state")["classes"]

    def answer_queue(self, images: int) -> None:
        while images > 0:
            page = self.app.get("next", count=min(PAGE, images))["images"]
            if not page:
                return
            decisions = [{"id": image["id"], "label": self._look(image)} for image in page]
            self.app.post("decisions", decisions=decisions)
            images -= len(page)

    def judge_candidate(self) -> str | None:
        """Accept the first candidate if it is mostly of a class that has no name yet."""
        candidates = self.app.get("state")["candidates"]
        if not candidates:
            return None
        ids = candidates[0]["ids"]
        answers = self._look_at(ids)
        name = _majority(answers)
        if name is None or name in {entry["label"] for entry in self.classes()}:
            self.app.post("dismiss", ids=ids)
            return None
        question = self.app.post("decisions", decisions=_verdicts(answers, name)).get("question")
        if question and self._class_of(question["cluster"]) == name:
            self.app.post("rename", label=question["cluster"], name=name, merge=True)
        return name

    def grow(self, name: str) -> int:
        """Answer Grow's pages until it says that the edge is found. Returns how many there were."""
        for pages in range(MOST_GROW_PAGES):
            page = self.app.get("grow", label=name)
            if page["done"]:
                return pages
            answers = {image["id"]: self._look_for(image, name) for image in page["images"]}
            self.app.post("decisions", decisions=_verdicts(answers, name))
        return MOST_GROW_PAGES

    def split(self, label: str) -> bool:
        """Split a class if its halves are clearly two classes."""
        halves = [
            self._look_at(half["ids"]) for half in self.app.get("halves", label=label)["halves"]
        ]
        names = [_majority(answers) for answers in halves]
        if None in names or names[0] == names[1]:
            return False
        parts = [
            {
                "name": name,
                "ids": [id for id, answer in answers.items() if answer == name],
                "not": [id for id, answer in answers.items() if answer != name],
            }
            for name, answers in zip(names, halves, strict=True)
        ]
        self.app.post("split", label=label, halves=parts)
        return True

    def name_or_merge(self, label: str) -> bool:
        """Give an unnamed cluster the class of its typical images, if they clearly have one."""
        name = self._class_of(label)
        if name is None:
            return False
        exists = name in {entry["label"] for entry in self.classes()}
        self.app.post("rename", label=label, name=name, merge=exists)
        return True

    @cached_property
    def _paths(self) -> dict[int, str]:
        images = self.app.get("search", count=len(self.truth))["images"]
        return {image["id"]: image["path"] for image in images}

    def name_clusters(self) -> None:
        for entry in self.classes():
            if entry["unnamed"]:
                self.name_or_merge(entry["label"])

    def _class_of(self, label: str) -> str | None:
        """From a screen of images, spread over the more typical half of a class."""
        ids = self.app.get("list", label=label)["ids"]
        typical_half = ids[: max(LOOKED_AT, len(ids) // 2)]
        screen = typical_half[:: max(1, len(typical_half) // LOOKED_AT)][:LOOKED_AT]
        return _majority(self._look_at(screen)) if screen else None

    def _look_at(self, ids: list[int]) -> dict[int, str]:
        images = self.app.get("items", ids=",".join(map(str, ids)))["images"]
        return {image["id"]: self._look(image) for image in images}

    def _look(self, image: Json) -> str:
        """The class that they take the image for. A slip gives any other class."""
        self.seen.add(image["path"])
        true = self.truth[image["path"]]
        if self._random.random() >= self._error_rate:
            return true
        return str(self._random.choice([name for name in self._names if name != true]))

    def _look_for(self, image: Json, name: str) -> str:
        """`name` if they think that the image belongs to it. A slip gives the opposite answer."""
        self.seen.add(image["path"])
        belongs = self.truth[image["path"]] == name
        slips = self._random.random() < self._error_rate
        return name if belongs != slips else ""


def _majority(answers: dict[int, str]) -> str | None:
    name, count = Counter(answers.values()).most_common(1)[0]
    return name if count >= CLEAR_MAJORITY * len(answers) else None


def _verdicts(answers: dict[int, str], name: str) -> list[Json]:
    return [
        {"id": id, "label" if answer == name else "not": name} for id, answer in answers.items()
    ]
