"""A process that trains one trial after another. If it dies, only its trial fails."""

import math
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from nntrain.errors import Error, Notice
from nntrain.training import Learner, Listener
from nntrain.training.fitting import check_ready, fit
from nntrain.training.history import Record

Opener = Callable[[Sequence[str], bool], Learner]
"""Opens the model with more `SECTION.KEY=VALUE` settings, and with its test set or without.

It is sent to the workers, so it must be picklable.
"""


class Task(NamedTuple):
    open_model: Opener
    settings: Sequence[str]
    monitor: str


class Epoch(NamedTuple):
    """What a worker sends after each epoch. The reply says whether to stop."""

    epoch: int
    score: float
    last: bool


class Outcome(NamedTuple):
    score: float = math.nan
    error: str = ""
    warnings: tuple[str, ...] = ()


class Worker:
    """A worker process, as the sweep sees it."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # A fork would inherit the study's lock.
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=[theirs], daemon=True)
        self._process.start()
        theirs.close()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def send(self, message: Task | bool) -> None:
        try:
            self.pipe.send(message)
        except OSError:
            self._process.kill()  # The next `receive` reports this.

    def receive(self) -> Epoch | Outcome:
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode
            return Outcome(error=f"its process ended with status {code}; was it out of memory?")

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


class _Reporter(Listener):
    def __init__(self, pipe: Connection, monitor: str) -> None:
        self.pipe, self.monitor, self.last = pipe, monitor, False

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> None:
        self.last = epoch == epochs

    def epoch_ended(self, record: Record) -> bool:
        self.pipe.send(Epoch(int(record["epoch"]), record.get(self.monitor, math.nan), self.last))
        return self.pipe.recv()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the sweep, which ends its workers.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        while True:
            with warnings.catch_warnings(record=True, action="always", category=Notice) as caught:
                outcome = _train(pipe.recv(), pipe)
            pipe.send(outcome._replace(warnings=tuple(str(each.message) for each in caught)))
    except (EOFError, OSError):
        return


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _train(task: Task, pipe: Connection) -> Outcome:
    try:
        learner = task.open_model(task.settings, False)
        check_ready(learner)
        history = fit(learner, [_Reporter(pipe, task.monitor)])
    except Exception as error:
        return Outcome(error=str(error) if isinstance(error, Error) else repr(error))
    score = history.kept.get(task.monitor, math.nan)
    return Outcome(score, "" if math.isfinite(score) else f"its {task.monitor} is {score}")
