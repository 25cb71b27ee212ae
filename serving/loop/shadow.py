"""A second model that answers a share of the traffic. Only the metrics see its answers."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from newkind.core.answers import Answer, decide
from newkind.core.card import FILE, model_folder
from newkind.core.errors import UserError
from newkind.serving.loop.background import Answered, Background
from newkind.serving.loop.renames import renamed_classes
from newkind.serving.messages import Assigned
from newkind.serving.metrics import ServiceMetrics
from newkind.serving.model import LoadedModel


class Shadow(Background):
    """Follows its folder, and does nothing while that holds no model."""

    def __init__(
        self, path: Path, share: float, load: Callable[[Path], LoadedModel], metrics: ServiceMetrics
    ) -> None:
        if not path.is_dir():
            raise UserError(f"--shadow {path} is not a folder. Give a model, or an empty folder.")
        self._path = path
        self._share = share
        self._load = load
        self._card = b""
        self._model: LoadedModel | None = None
        super().__init__(metrics.shadowed)

    def wants(self, answers: Sequence[Assigned]) -> bool:
        return random.random() < self._share

    def handle(self, image: Answered) -> list[str]:
        model = self._current()
        if model is None:
            return []
        preprocessing = model.card.preprocessing
        boxes = [answer.box for answer in image.answers if answer.box]
        pixels = (
            preprocessing.prepare_boxes(image.data, boxes)
            if boxes
            else [preprocessing.prepare(image.data)]
        )
        answers = decide(model.card, *model.session.run(np.stack(pixels)), alternatives=0)
        same_run = model.card.run_id == image.model.card.run_id
        renamed = renamed_classes(image.model.card, model.card)
        pairs = zip(image.answers, answers, strict=True)
        return [_outcome(live, shadow, same_run, renamed) for live, shadow in pairs]

    def _current(self) -> LoadedModel | None:
        file = model_folder(self._path) / FILE
        card = file.read_bytes() if file.exists() else b""
        if card != self._card:
            self._model = self._load(self._path) if card else None
            self._card = card
        return self._model


def _outcome(live: Assigned, shadow: Answer, same_run: bool, renamed: dict[str, str]) -> str:
    if live.label == shadow.label:
        return "agreed"
    if renamed.get(live.label) == shadow.label:
        return "renamed"
    # A new class keeps its id through rounds. An unrelated run numbers its old classes anew.
    same_cluster = live.cluster == shadow.cluster and (same_run or live.status == "new")
    return "renamed" if same_cluster else "disagreed"
