"""When a worker process ends, and what it logs."""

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

from newkind.core.failure import USER_ERROR_STATUS

SUPERVISOR_VARIABLE = "_NEWKIND_SUPERVISOR"
LINES_A_MINUTE = 10  # from one place in the code
_CANNOT_START = getattr(signal, "SIGUSR1", signal.SIGTERM)


def supervise() -> None:
    """Let a worker that cannot start end this supervisor, which would restart it for ever."""
    os.environ[SUPERVISOR_VARIABLE] = str(os.getpid())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin on our cores
    signal.signal(_CANNOT_START, lambda *_: sys.exit(USER_ERROR_STATUS))


def stop_the_server(error: Exception) -> NoReturn:
    if SUPERVISOR_VARIABLE not in os.environ:
        raise error
    print(f"error: {error}", file=sys.stderr, flush=True)
    with suppress(ProcessLookupError):  # another worker was first
        os.kill(int(os.environ[SUPERVISOR_VARIABLE]), _CANNOT_START)
    os._exit(USER_ERROR_STATUS)


def end_with_supervisor() -> None:
    """If the supervisor is killed, finish the requests in progress and free the port."""

    def watch(supervisor: int) -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(supervisor)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if SUPERVISOR_VARIABLE in os.environ:
        supervisor = int(os.environ[SUPERVISOR_VARIABLE])
        threading.Thread(target=watch, args=[supervisor], daemon=True).start()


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
            self._since = time.monotonic()
            self._lines.clear()
        place = (record.pathname, record.lineno)
        self._lines[place] += 1
        if self._lines[place] == LINES_A_MINUTE:
            record.msg = f"{record.msg} (More lines like this are left out for a minute.)"
        return record.levelno < logging.WARNING or self._lines[place] <= LINES_A_MINUTE
