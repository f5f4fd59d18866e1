"""Threads that each run a list of calls, and wait for one another at its end."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

import numpy as np

from nntrain.backends.interface import Call, run_calls
from nntrain.backends.numpy.calls import BUFFER

_Reply = SimpleQueue[BaseException | None]
_Inbox = SimpleQueue[tuple[Sequence[Call], _Reply] | None]


@contextmanager
def kernel_settings() -> Iterator[None]:
    """NumPy's settings for a thread that runs calls.

    Overflow is part of some kernels, and a run checks its loss. A short buffer lets more rows
    broadcast directly instead of being copied through it.
    """
    with np.errstate(all="ignore"):
        np.setbufsize(BUFFER)  # Leaving errstate restores it.
        yield


class Workers:
    """The calling thread is the first worker. The others start when they are first needed."""

    def __init__(self) -> None:
        self._inboxes: list[_Inbox] = []
        self._process = os.getpid()
        self.close = weakref.finalize(self, _dismiss, self._inboxes)

    def run(self, lists: Sequence[Sequence[Call]]) -> None:
        if len(lists) == 1:
            run_calls(lists[0])
            return
        if self._process != os.getpid():  # Threads do not survive a fork.
            self._process = os.getpid()
            self._inboxes.clear()
        while len(self._inboxes) < len(lists) - 1:
            self._inboxes.append(SimpleQueue())
            threading.Thread(
                target=_work, args=self._inboxes[-1:], name="nntrain worker", daemon=True
            ).start()
        try:
            self._run(lists)
        except BaseException:
            self._run([()] * len(lists))  # No worker may still be writing when the caller goes on.
            raise

    def _run(self, lists: Sequence[Sequence[Call]]) -> None:
        replies: _Reply = SimpleQueue()
        for inbox, calls in zip(self._inboxes, lists[1:]):
            inbox.put((calls, replies))
        run_calls(lists[0] if lists else ())
        for _ in lists[1:]:
            if error := replies.get():
                raise error


def _work(inbox: _Inbox) -> None:
    with kernel_settings():
        while job := inbox.get():
            try:
                run_calls(job[0])
                job[1].put(None)
            except BaseException as error:
                job[1].put(error)
            del job  # An idle worker must not keep an arena alive.


def _dismiss(inboxes: list[_Inbox]) -> None:
    while inboxes:
        inboxes.pop().put(None)
