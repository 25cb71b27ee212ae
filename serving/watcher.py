"""Keeping a worker on the newest good model of its folder."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from newkind.core.card import FILE, ModelCard, model_folder
from newkind.core.errors import UserError
from newkind.core.model_folder import read_graph, write_model
from newkind.serving.metrics import ServiceMetrics, shared_folder
from newkind.serving.model import LoadedModel

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
MAX_RETRY_SECONDS = 60

Load = Callable[[Path, LoadedModel | None], LoadedModel]


class Watcher:
    """`current` is replaced whole, and only by a model that has loaded and passed its check."""

    def __init__(self, path: Path, load: Load, metrics: ServiceMetrics) -> None:
        self._path = path
        self._load = load
        self._metrics = metrics
        self._tried = self._files()  # the state of the folder that was last loaded or refused
        self._failures = 0
        self._retry_at = math.inf
        self._adopt(self._first_model())
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="newkind-watcher", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        files = self._tried
        while not self._closed.wait(POLL_SECONDS):
            self._metrics.measure_memory()
            files_before = files
            files = self._files()
            being_copied = files != files_before
            if files != self._tried and not being_copied:
                self._tried = files
                self._failures = 0
                self._swap()
            elif time.monotonic() > self._retry_at:
                self._swap()

    def _swap(self) -> None:
        old = self.current
        self._retry_at = math.inf
        try:
            new = self._load(self._path, old)
        except Exception as error:
            if self._files() == self._tried:  # or else a copy had only paused
                self._refuse(f"Keeping model {old.id}", error)
            return
        if new.id != old.id:
            self._adopt(new)
            logger.info("Model %s replaces %s.", new.id, old.id)
            self._metrics.swaps.labels("ok").inc()

    def _refuse(self, instead: str, error: Exception) -> None:
        """Say so once, and keep trying: a read error or a lack of memory may pass."""
        if not self._failures:
            logger.error("%s; the new one is refused: %s", instead, error)
            self._metrics.swaps.labels("refused").inc()
        self._retry_at = time.monotonic() + min(2**self._failures, MAX_RETRY_SECONDS)
        self._failures += 1

    def _adopt(self, model: LoadedModel) -> None:
        self._metrics.serving(model)
        self.current = model
        spare = _spare_folder()
        if spare:
            with suppress(OSError, UserError), FileLock(spare.with_suffix(".lock")):
                if not (spare / FILE).exists() or ModelCard.load(spare).id != model.id:
                    graph = read_graph(model_folder(self._path), model.card, model.precision)
                    write_model(spare, model.card, {model.precision: graph})

    def _first_model(self) -> LoadedModel:
        try:
            return self._load(self._path, None)
        except UserError as error:
            spare = last_good_model()
            if spare is None:
                raise
            self._refuse("Starting with the last good model", error)
            return self._load(spare, None)

    def _files(self) -> list[tuple[int, ...]]:
        """Changes when a file is written or replaced, or a link on the way to it moves."""
        found: list[tuple[int, ...]] = []
        for file in sorted(model_folder(self._path).glob("[!.]*")):
            with suppress(OSError):
                stat = file.stat()
                found.append((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        return found


def last_good_model() -> Path | None:
    """A copy of the model in use, for a worker that has to start while the folder is damaged."""
    spare = _spare_folder()
    return spare if spare and (spare / FILE).exists() else None


def _spare_folder() -> Path | None:
    folder = shared_folder()
    return folder and folder / "last-good-model"
