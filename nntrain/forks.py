"""Locks that are safe across a fork, which copies a lock but not the thread that holds it."""

import os
import sys
import threading
import weakref
from functools import cached_property


class Lock:
    """A reentrant lock. In a child process it is free, unless the forking thread holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.orphaned = False
        """Whether this process was forked while another thread held it."""
        _locks.add(self)

    def acquire(self, timeout: float = -1) -> bool:
        return self._lock.acquire(timeout=timeout)

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def after_fork(self) -> None:
        if self.acquire(timeout=0):
            self.release()
        else:
            self._lock, self.orphaned = threading.RLock(), True


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _after_fork() -> None:
    for lock in _locks:
        lock.after_fork()
    if sys.version_info < (3, 12):  # Until then, each cached property has a lock for all instances.
        modules = [x for name, x in sys.modules.items() if name.startswith("nntrain.")]
        classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
        for member in (x for cls in classes for x in vars(cls).values()):
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
