"""The lock that lets one thread at a time into a model."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nntrain.errors import StateError


class Guard:
    """A thread waits for another thread's call to end. If that call is a run, it is refused."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.running = False

    def __enter__(self) -> None:
        while not self._lock.acquire(timeout=0.02):
            if self.running:
                raise StateError("another thread is training the model; wait until its run ends")

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def check_idle(self, action: str) -> None:
        """Refuse an action during a run, when only a callback could be asking for it."""
        if self.running:
            raise StateError(f"cannot {action} during a run; stop the run first")

    @contextmanager
    def run(self) -> Iterator[None]:
        """Mark the model as training. The caller holds the lock."""
        self.running = True
        try:
            yield
        finally:
            self.running = False
