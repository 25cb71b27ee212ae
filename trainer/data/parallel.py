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
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    try:
        for value in values:
            running.append(pool.submit(function, value))
            if len(running) >= 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
