"""Work on several threads, with results in order and bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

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
            if len(running) >= 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=not (running or failures), cancel_futures=True)
