"""The BLAS that NumPy calls. It runs on one thread while any model does.

Workers that each call a single-threaded BLAS beat one threaded BLAS, which leaves the element-wise
work on one core. The thread count is process-wide, so the running models are counted.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy  # noqa: F401, which loads the library
from threadpoolctl import ThreadpoolController

from nntrain import forks


@functools.cache
def libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@functools.cache
def small_product() -> int:
    """Up to so many multiplications, a product uses its operands where they lie; 0 if none does.

    OpenBLAS has such kernels for AVX-512. They are a third faster than its usual ones, which first
    pack both operands.
    """
    kinds = {getattr(library, "architecture", "") for library in libraries()}
    return 100**3 if kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"} else 0


_lock = forks.Lock()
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
