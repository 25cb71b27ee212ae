"""Work on several threads, with results in order and bounded memory."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ordered_map(function: Callable[[T], R], values: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, at most two values a thread ahead of the consumer.

    `Executor.map` would start everything at once, and hold every result of a slow consumer.
    """
    if threads <= 1:
        yield from map(function, values)
        return
    failures: list[Exception] = []

    def unless_failed(value: T) -> R:
        # Work that is already queued would otherwise wait out its own timeouts on a dead link.
        if failures:
            raise failures[0]
        try:
            return function(value)
        except Exception as error:
            failures.append(error)
            raise

    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    try:
        for value in values:
            running.append(pool.submit(unless_failed, value))
            while running and (running[0].done() or len(running) >= 2 * threads):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=not (running or failures), cancel_futures=True)


def read_ahead(values: Iterable[T], count: int) -> Generator[T, None, None]:
    """Go through `values` on a thread of its own, at most `count` ahead of the consumer.

    The thread is a daemon, so that a read from a silent server does not hold up the exit.
    """
    ready: queue.Queue[Any] = queue.Queue(count)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for value in values:
                ready.put((value,))
                if abandoned.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (entry := ready.get()) is not None:
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]
    finally:
        abandoned.set()
        while not ready.empty():  # the producer may be waiting for room
            ready.get()
