"""Work on answered images that must never slow or fail a request."""

import logging
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from prometheus_client import Counter

from newkind.serving.messages import Assigned
from newkind.serving.model import LoadedModel

logger = logging.getLogger(__name__)

MAX_WAITING = 256
MAX_WAITING_BYTES = 64 << 20
CLOSE_SECONDS = 3


@dataclass(frozen=True)
class Answered:
    data: bytes  # as they arrived
    model: LoadedModel
    answers: Sequence[Assigned]  # one, or one a box


class Background(ABC):
    """One thread behind a bounded queue. What does not fit is dropped, and all is counted."""

    def __init__(self, outcomes: Counter) -> None:
        self._outcomes = outcomes
        self._queue: queue.SimpleQueue[Answered | None] = queue.SimpleQueue()
        # Each counter has one writer, so they need no lock.
        self._bytes_in = 0
        self._bytes_out = 0
        self._thread = threading.Thread(target=self._work, name=type(self).__name__, daemon=True)
        self._thread.start()

    @abstractmethod
    def wants(self, answers: Sequence[Assigned]) -> bool: ...

    @abstractmethod
    def handle(self, image: Answered) -> list[str]:
        """Do the work, and return the outcomes to count."""

    def begin(self) -> None:  # noqa: B027
        """Runs on the thread, before the first image."""

    def submit(self, image: Answered) -> None:
        waiting_bytes = self._bytes_in - self._bytes_out
        if self._queue.qsize() >= MAX_WAITING or waiting_bytes >= MAX_WAITING_BYTES:
            self._outcomes.labels("dropped").inc()
        else:
            self._bytes_in += len(image.data)
            self._queue.put(image)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(CLOSE_SECONDS)

    def _work(self) -> None:
        try:
            self.begin()
        except Exception as error:
            logger.warning("%s failed at its start: %s", type(self).__name__, error)
        while image := self._queue.get():
            try:
                outcomes = self.handle(image)
            except Exception as error:
                logger.warning("%s failed on an image: %s", type(self).__name__, error)
                outcomes = ["failed"]
            self._bytes_out += len(image.data)
            del image  # its model may have been replaced
            for outcome in outcomes:
                self._outcomes.labels(outcome).inc()
