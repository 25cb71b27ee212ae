"""The log of a live folder's promotions and rollbacks. It lists just those that happened.

The model and the log are two files, and a crash can come between them. So a change has four steps:

1. The new `model.json` is staged in the history folder, as `.N.card`. N is the event's number.
2. The event is noted in a file called `.N.ACTION.MODEL.REPLACED.TIME.event`.
3. The staged card is moved into the live folder. This step changes the model.
4. The event is added to `history.json`, and its note is deleted.

A noted event has happened if, and only if, its staged card is gone. A rollback's note is an empty
file, so it can be made on a full disk. There, step 4 is left to a later command.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from newkind.core.atomic import sync_folder, write_text
from newkind.core.card import model_folder
from newkind.core.errors import UserError
from newkind.core.model_folder import NO_SPACE
from newkind.core.versions import parse_versioned
from newkind.datasets.sources import printable

HISTORY = "history"  # in the live folder: the log, and a copy of each model
LOG = "history.json"
_NOTES = ".[0-9]*.*.*.*.*.event"
_STAGED_CARDS = ".[0-9]*.card"

Action = Literal["promote", "rollback"]


class Swap(BaseModel, frozen=True):
    """One event of the log."""

    time: datetime
    action: Action
    model: str
    replaced: str | None
    source: str


class PromotionLog(BaseModel):
    format_version: int = 1
    events: list[Swap] = []

    @classmethod
    def load(cls, live: Path) -> Self:
        folder = model_folder(live) / HISTORY
        noted = sorted(_noted_events(folder), key=lambda pair: pair[0])
        file = folder / LOG
        try:
            log = parse_versioned(cls, file.read_bytes(), file) if file.exists() else cls()
        except ValueError as error:
            raise UserError(
                f"{file} is damaged. Delete it; the models beside it can still be promoted."
            ) from error
        logged = len(log.events)
        log.events += [event for number, event in noted if number >= logged]
        return log

    def way_back(self) -> list[str]:
        """The models that rollbacks would restore. The next one to be restored comes last."""
        models: list[str] = []
        for event in self.events:
            if event.action == "promote":
                if event.replaced:
                    models.append(event.replaced)
                continue
            while models:  # a rollback uses up its model, and any that it passed over
                if models.pop() == event.model:
                    break
        return models

    def staged_card(self, live: Path) -> Path:
        """Where step 1 puts the card of the next event."""
        return _staged_card(live / HISTORY, len(self.events))

    def note(self, live: Path, event: Swap) -> None:
        """Step 2."""
        seconds = int(event.time.timestamp())
        parts = (len(self.events), event.action, event.model, event.replaced or "", seconds)
        file = live / HISTORY / f".{'.'.join(map(str, parts))}.event"
        file.write_text(event.source if event.action == "promote" else "", encoding="utf-8")
        sync_folder(file.parent)


def settle(live: Path) -> PromotionLog:
    """Step 4, which also clears away a change that stopped before step 3. Hold the lock."""
    folder = live / HISTORY
    for card in folder.glob(_STAGED_CARDS):
        for note in folder.glob(f"{card.stem}.*.event"):
            note.unlink()  # first: without its card it would count as having happened
        sync_folder(folder)
        card.unlink()

    log = PromotionLog.load(live)
    notes = list(folder.glob(_NOTES))
    if not notes:
        return log
    try:
        write_text(folder / LOG, log.model_dump_json(indent=2) + "\n")
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
    else:
        for note in notes:
            note.unlink()
    return log


def _noted_events(folder: Path) -> Iterator[tuple[int, Swap]]:
    """Each event that has happened and still has its note, with its number."""
    for note in folder.glob(_NOTES):
        _, number, action, model, replaced, seconds, _ = note.name.split(".")
        if _staged_card(folder, int(number)).exists():
            continue
        with suppress(FileNotFoundError):  # a running command has just settled it
            source = note.read_text(encoding="utf-8") or printable(str(folder.resolve() / model))
            time = datetime.fromtimestamp(int(seconds), UTC)
            fields = dict(time=time, action=action, model=model, replaced=replaced or None)
            yield int(number), Swap.model_validate(fields | {"source": source})


def _staged_card(folder: Path, number: int) -> Path:
    return folder / f".{number}.card"
