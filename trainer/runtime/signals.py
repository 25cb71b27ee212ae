"""Stopping on request. Outside the loop a signal may end the process at once: writes are atomic."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

STOPPED_STATUS = 128 + signal.SIGTERM


class Stopped(SystemExit):
    """Training saved its state and ended early because it was asked to."""

    def __init__(self) -> None:
        super().__init__(STOPPED_STATUS)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn SIGTERM and Ctrl-C into an event, so that the step ends and a checkpoint follows."""
    requested = threading.Event()
    # Python lets only its main thread handle signals.
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
    before = {number: signal.signal(number, lambda *_: requested.set()) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def stop_with_the_launcher() -> None:
    """A signal to the top `deepspeed` process ends it alone; pass its end on as SIGTERM."""
    launchers = []
    for parent in psutil.Process().parents()[:2]:
        try:
            if any("deepspeed" in word for word in parent.cmdline()[:4] if " " not in word):
                launchers.append(parent)
        except psutil.Error:
            break

    def watch() -> None:
        while all(map(_is_alive, launchers)):
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if launchers:
        threading.Thread(target=watch, daemon=True).start()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
