"""Putting a model into the folder that a service follows, and taking it back.

BentoML's model store does not serve here: a running service would not follow it.
"""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import BaseModel

from newkind.core.atomic import write_text
from newkind.core.card import FILE, FOLDER, ModelCard, model_folder
from newkind.core.errors import UserError
from newkind.core.model_folder import read_graph, write_model
from newkind.core.versions import parse_versioned
from newkind.datasets.sources import printable
from newkind.runs.results import Results
from newkind.serving.model import load_model

logger = logging.getLogger(__name__)

HISTORY = "history"  # in the live folder: the log, and a copy of each model that was replaced
_LOG = "history.json"


class Event(BaseModel, frozen=True):
    time: datetime
    action: Literal["promote", "rollback"]
    model: str
    replaced: str | None
    source: str


class History(BaseModel):
    format_version: int = 1
    events: list[Event] = []

    @classmethod
    def load(cls, live: Path) -> Self:
        file = model_folder(live) / HISTORY / _LOG
        try:
            return parse_versioned(cls, file.read_bytes(), file) if file.exists() else cls()
        except ValueError as error:
            raise UserError(
                f"{file} is damaged. Delete it; the models beside it can still be promoted."
            ) from error

    def way_back(self) -> list[str]:
        """The models that one rollback after another would restore, the first last."""
        models: list[str] = []
        for event in self.events:
            if event.action == "promote" and event.replaced:
                models.append(event.replaced)
            while event.action == "rollback" and models and models.pop() != event.model:
                pass
        return models


def promote(source: Path, live: Path) -> Event | None:
    """Make `source` the model in `live`, which may be new. None if it already is."""
    card = load_model(source, device="cpu").card
    live = _live_folder(live)
    (live / HISTORY).mkdir(parents=True, exist_ok=True)
    with FileLock(live / HISTORY / ".lock"):
        history, replaced = History.load(live), _keep_current(live)
        if replaced == card.id:
            return None
        event = _event("promote", card, replaced, source)
        _log(live, history, event)  # first, so that no crash can lose the way back
        _copy(model_folder(source), card, live)
    return event


def roll_back(live: Path) -> Event:
    """Restore the model that the last promotion replaced. Again, the one before that."""
    live = _live_folder(live)
    nothing = f"No earlier model is kept in {live}. `newkind promote` keeps each that it replaces."
    if not (live / HISTORY).is_dir():
        raise UserError(nothing)
    with FileLock(live / HISTORY / ".lock"):
        history, replaced = History.load(live), _keep_current(live)
        if not (earlier := [model for model in history.way_back() if model != replaced]):
            raise UserError(nothing)
        card = load_model(source := live / HISTORY / earlier[-1], device="cpu").card
        _copy(source, card, live)
        _log(live, history, event := _event("rollback", card, replaced, source))
    return event


def _live_folder(path: Path) -> Path:
    folder = model_folder(path).resolve()
    if Results.exist(folder) or (folder.name == FOLDER and Results.exist(folder.parent)):
        raise UserError(
            f"{path} belongs to a run, whose results would no longer match its model. Serve a "
            f"folder of its own: `newkind promote {path} live`, then `newkind serve live`."
        )
    return folder


def _keep_current(live: Path) -> str | None:
    """Its id. A model that is damaged, or not there, is no way back."""
    try:
        card = ModelCard.load(live)
        _copy(live, card, live / HISTORY / card.id)
    except UserError as error:
        if (live / FILE).exists():
            logger.warning("The model that is being replaced cannot be kept: %s", error)
        return None
    return card.id


def _copy(source: Path, card: ModelCard, target: Path) -> None:
    write_model(target, card, {name: read_graph(source, card, name) for name in card.graphs})


def _event(
    action: Literal["promote", "rollback"], card: ModelCard, replaced: str | None, source: Path
) -> Event:
    now, origin = datetime.now(UTC), printable(str(source.absolute()))
    return Event(time=now, action=action, model=card.id, replaced=replaced, source=origin)


def _log(live: Path, history: History, event: Event) -> None:
    history.events.append(event)
    write_text(live / HISTORY / _LOG, history.model_dump_json(indent=2) + "\n")
