"""What a worker process needs and BentoML leaves open: when to end, its log, idle connections."""

import asyncio
import logging
import os
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NoReturn

import psutil
from uvicorn.config import HTTP_PROTOCOLS
from uvicorn.protocols.http.h11_impl import H11Protocol

from newkind.core.failure import USER_ERROR_STATUS

URL_VARIABLE = "_NEWKIND_URL"
SUPERVISOR_VARIABLE = "_NEWKIND_SUPERVISOR"
LINES_A_MINUTE = 10  # from one place in the code
_CANNOT_START = getattr(signal, "SIGUSR1", signal.SIGTERM)


def supervise() -> None:
    """In BentoML's supervisor, which would otherwise restart for ever workers that cannot start."""
    os.environ[SUPERVISOR_VARIABLE] = str(os.getpid())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or numpy's spin on the model's cores
    signal.signal(_CANNOT_START, lambda *_: sys.exit(USER_ERROR_STATUS))


def stop_the_server(error: Exception) -> NoReturn:
    if SUPERVISOR_VARIABLE not in os.environ:
        raise error
    print(f"error: {error}", file=sys.stderr, flush=True)
    with suppress(ProcessLookupError):  # another worker was first
        os.kill(int(os.environ[SUPERVISOR_VARIABLE]), _CANNOT_START)
    os._exit(USER_ERROR_STATUS)


def end_with_supervisor() -> None:
    """If it is killed, finish the requests in progress and free the port."""

    def watch(supervisor: int) -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(supervisor)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if supervisor := os.environ.get(SUPERVISOR_VARIABLE):
        threading.Thread(target=watch, args=[int(supervisor)], daemon=True).start()


def tidy_logs() -> None:
    """One handler on stderr, which clients cannot flood."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.root.handlers[0].addFilter(RateLimit())
    logging.captureWarnings(True)
    logging.getLogger(__package__).setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").handlers.clear()  # BentoML has it log everything twice
    logging.getLogger("bentoml").setLevel(logging.WARNING)


class RateLimit(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._since = time.monotonic()
        self._lines: Counter[tuple[str, int]] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if time.monotonic() - self._since > 60:
            self._since, self._lines = time.monotonic(), Counter()
        self._lines[place := (record.pathname, record.lineno)] += 1
        if self._lines[place] == LINES_A_MINUTE:
            record.msg = f"{record.msg} (More lines like this are left out for a minute.)"
        return record.levelno < logging.WARNING or self._lines[place] <= LINES_A_MINUTE


def close_idle_connections(seconds: float) -> None:
    """uvicorn waits for ever for a request's headers. BentoML has no setting for its protocol."""

    class Protocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._idle = self.loop.call_later(seconds, self._close_if_idle)

        def on_response_complete(self) -> None:
            self._idle.cancel()
            self._idle = self.loop.call_later(
                self.timeout_keep_alive + seconds, self._close_if_idle
            )
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._idle.cancel()
            super().connection_lost(exc)

        def _close_if_idle(self) -> None:
            if self.cycle is None or self.cycle.response_complete:
                self.transport.abort()

    HTTP_PROTOCOLS["auto"] = Protocol  # type: ignore[assignment]
