"""BLAS on one thread while any model runs, and as it was found afterwards.

Lanes that each call a single-threaded BLAS beat one threaded BLAS, which leaves the element-wise
work on one core. The count is process-wide, so the running models are counted.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nntrain.graph.blas import libraries

_lock = threading.Lock()
_running = 0
_found: list[int] = []


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(libraries(), counts):
        library.set_num_threads(count)
        # threadpoolctl obeys only the thread that set OpenBLAS first, unless that one lets go.
        if release := getattr(library, "clear_controlling_thread", None):
            release()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _running
    with _lock:
        if not _running:
            _found[:] = [library.num_threads for library in libraries()]
            _set_threads([1] * len(_found))
        _running += 1
    try:
        yield
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _set_threads(_found)
