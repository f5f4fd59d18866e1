"""A process that trains one trial after another. If it dies, only its trial fails."""

import argparse
import math
import multiprocessing
import os
import signal
import threading
import warnings
from multiprocessing.connection import Connection
from typing import NamedTuple

from nntrain.api.model import learner_of
from nntrain.cli.options import open_model, read_model
from nntrain.errors import Error, Notice
from nntrain.report.recipe import OUTPUT_KEYS
from nntrain.training import Learner, Listener
from nntrain.training.history import Record


class Task(NamedTuple):
    options: argparse.Namespace
    """Those that name a model, with the trial's settings among its `--set`."""
    monitor: str


class Epoch(NamedTuple):
    """A worker's news. The answer is whether to stop."""

    epoch: int
    score: float
    last: bool


class Outcome(NamedTuple):
    score: float = math.nan
    error: str = ""
    warnings: tuple[str, ...] = ()


def open_trial(options: argparse.Namespace, test: bool = False) -> Learner:
    """A trial writes no file, and has no use for the test set."""
    model = read_model(options)
    model._accept(model._section.without(*OUTPUT_KEYS))
    if not test:
        model._parts.datasets.pop("test", None)
    return learner_of(open_model(options, model))


class Worker:
    """The sweep's end of a worker."""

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
            self._process.kill()  # `receive` tells of it.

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
        learner = open_trial(task.options)
        learner.get_ready()
        history = learner.fit([_Reporter(pipe, task.monitor)])
    except Exception as error:
        return Outcome(error=str(error) if isinstance(error, Error) else repr(error))
    score = history.kept.get(task.monitor, math.nan)
    return Outcome(score, "" if math.isfinite(score) else f"its {task.monitor} is {score}")
