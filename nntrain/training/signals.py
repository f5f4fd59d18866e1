"""Defers Ctrl-C and SIGTERM until a step has ended and the weights are consistent."""

import signal
import threading
import time
from typing import Any, Self

_DUPLICATE_SECONDS = 0.5
"""`timeout` and some launchers send one signal twice: to the process, and to its group."""


class DeferredSignals:
    """In this block a signal becomes `pending`, and is handled later. A second one acts at once.

    Signals reach only the main thread, so in any other thread this does nothing.
    """

    def __init__(self) -> None:
        self.pending: int | None = None
        self._since = 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._catch)
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        if self.pending:
            number, self.pending = self.pending, None
            signal.raise_signal(number)

    def _catch(self, number: int, _: object) -> None:
        if not self.pending:
            self.pending, self._since = number, time.monotonic()
        elif time.monotonic() - self._since > _DUPLICATE_SECONDS:
            self.deliver()

    def deliver(self) -> None:
        """Let the pending signal have its effect, which is usually a KeyboardInterrupt."""
        self.__exit__()
        self.__enter__()
