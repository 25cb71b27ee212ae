"""Puts a model into the folder that a service follows, and takes it back.

BentoML's model store is of no use here: a running service would not follow it.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from newkind.core import overwrite
from newkind.core.arrays import FILES as ARRAY_FILES
from newkind.core.card import FILE, FOLDER, ModelCard, model_folder
from newkind.core.errors import UserError
from newkind.core.model_folder import (
    GRAPH_FILES,
    NO_SPACE,
    copy_model,
    copy_or_link,
    read_graph,
    write_model,
)
from newkind.datasets.sources import printable
from newkind.runs.results import Results
from newkind.serving.loop.history import HISTORY, LOG, Action, PromotionLog, Swap, settle
from newkind.serving.model import load_model

logger = logging.getLogger(__name__)

_LOCK = ".lock"
_MODEL_FILES = (FILE, *GRAPH_FILES.values(), ARRAY_FILES)


def promote(source: Path, live: Path) -> Swap | None:
    """Make `source` the model in `live`, which may be a new folder. None if it already is."""
    live = _live_folder(live)
    card = load_model(source, device="cpu").card
    with _changing(live) as log:
        replaced = _keep_current(live)
        if replaced == card.id:
            return None
        kept = live / HISTORY / card.id
        if _whole_card(kept) is None:
            _store(model_folder(source), card, kept)
        event = _event("promote", card, replaced, source)
        _switch(live, log, card, event)
    return event


def roll_back(live: Path) -> Swap:
    """Restore the model that the last promotion replaced. This needs no free disk space."""
    live = _live_folder(live)
    nothing = f"No earlier model is kept in {live}. `newkind promote` keeps each that it replaces."
    if not PromotionLog.load(live).way_back():
        raise UserError(nothing)
    with _changing(live) as log:
        try:
            replaced = _keep_current(live)
        except OSError as error:
            if error.errno not in NO_SPACE:
                raise
            logger.warning("The disk is too full to keep a copy of the model that is withdrawn.")
            current = _whole_card(live)
            replaced = current.id if current else None
        earlier = [model for model in log.way_back() if model != replaced]
        if not earlier:
            raise UserError(nothing)
        source = live / HISTORY / earlier[-1]
        card = load_model(source, device="cpu").card
        event = _event("rollback", card, replaced, source)
        _switch(live, log, card, event)
    return event


def _live_folder(path: Path) -> Path:
    """The model folder that `path` means. It must be no run's, and hold nobody else's files."""
    folder = model_folder(path).resolve()
    if Results.exist(folder) or (folder.name == FOLDER and Results.exist(folder.parent)):
        raise UserError(
            f"{path} belongs to a run, whose results would no longer match its model. Serve a "
            f"folder of its own: `newkind promote {path} live`, then `newkind serve live`."
        )
    is_log = overwrite.json_with("format_version", "events")
    is_card = overwrite.json_with("format_version", "run_id", "clusters")

    def is_history(history: Path) -> bool:
        return (history / _LOCK).is_file() or overwrite.folder_with(LOG, is_log)(history)

    outputs: dict[str, overwrite.Recogniser] = {HISTORY: is_history}
    was_promoted_to = (folder / HISTORY / _LOCK).is_file()
    has_our_card = (folder / FILE).exists() and overwrite.is_replaceable(folder / FILE, is_card)
    if not (was_promoted_to or has_our_card):
        outputs |= dict.fromkeys(_MODEL_FILES, overwrite.nothing)
    overwrite.require_all_replaceable(folder, outputs)
    return folder


@contextmanager
def _changing(live: Path) -> Iterator[PromotionLog]:
    """Lock the folder, and bring its log up to date before and after the change."""
    (live / HISTORY).mkdir(parents=True, exist_ok=True)
    with FileLock(live / HISTORY / _LOCK):
        log = settle(live)
        try:
            yield log
        finally:
            settle(live)


def _switch(live: Path, log: PromotionLog, card: ModelCard, event: Swap) -> None:
    """Steps 1 to 3 of `history`, with the copy of the model that the history folder holds."""
    kept = live / HISTORY / event.model
    staged_card = log.staged_card(live)
    copy_or_link(kept / FILE, staged_card)
    log.note(live, event)
    copy_model(kept, card, live, staged_card)


def _keep_current(live: Path) -> str | None:
    """See that the history folder has the live model, and return its id.

    A damaged model is no way back, so it has no id. Its files are kept all the same.
    """
    card = _whole_card(live)
    if card is None:
        _keep_damaged(live)
        return None
    kept = live / HISTORY / card.id
    if _whole_card(kept) is None:  # it was copied in by hand, or promoted by an earlier release
        staged_card = kept / f".{FILE}"
        copy_or_link(live / FILE, staged_card)
        copy_model(live, card, kept, staged_card)
    return card.id


def _keep_damaged(live: Path) -> None:
    if not (live / FILE).exists():
        return
    kept = live / HISTORY / f"damaged-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    for pattern in _MODEL_FILES:
        for file in live.glob(pattern):
            copy_or_link(file, kept / file.name)
    logger.warning("The model in %s cannot be loaded. Its files are kept in %s.", live, kept)


def _store(source: Path, card: ModelCard, target: Path) -> None:
    """Write from memory, because a review may publish to `source` meanwhile."""
    graphs = {precision: read_graph(source, card, precision) for precision in card.graphs}
    try:
        write_model(target, card, graphs)
    except OSError:
        shutil.rmtree(target, ignore_errors=True)  # half a model would only fill the disk
        raise


def _whole_card(folder: Path) -> ModelCard | None:
    """The folder's card, if every file that it names is there and intact."""
    try:
        card = ModelCard.load(folder)
        for precision in card.graphs:
            read_graph(folder, card, precision)
    except UserError:
        return None
    return card


def _event(action: Action, card: ModelCard, replaced: str | None, source: Path) -> Swap:
    now = datetime.now(UTC).replace(microsecond=0)
    origin = printable(str(source.absolute()))
    return Swap(time=now, action=action, model=card.id, replaced=replaced, source=origin)
