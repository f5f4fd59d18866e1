"""Prefetching: a thread reads the next batches while the model computes, if reading is slow."""

from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

SLOW_SECONDS = 0.002
"""A faster read is not worth a thread, which would compete with the step for the GIL."""
_SLOW_STREAK = 3


def read_while_fast(items: Iterator[T], read: Callable[[T], None]) -> Iterator[T]:
    """Read and yield items, and stop early when several reads in a row were slow."""
    streak = 0
    for item in items:
        start = perf_counter()
        read(item)
        streak = streak + 1 if perf_counter() - start > SLOW_SECONDS else 0
        yield item
        if streak == _SLOW_STREAK:
            return


def prefetch(items: Iterator[T], read: Callable[[T], R], depth: int) -> Iterator[tuple[T, R]]:
    """Yield each item with what was read for it, while a thread reads the next `depth`."""
    if (first := next(items, None)) is None:
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1, "nntrain-reader")
    try:
        pending = deque([(first, pool.submit(read, first))])
        while pending:
            while len(pending) <= depth and (item := next(items, None)) is not None:
                pending.append((item, pool.submit(read, item)))
            item, future = pending.popleft()
            yield item, future.result()
    finally:
        pool.shutdown(cancel_futures=True)
