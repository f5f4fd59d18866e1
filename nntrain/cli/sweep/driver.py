"""Keeps the workers busy, prunes, and puts each finished trial into the study."""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any

from optuna.pruners import MedianPruner
from optuna.trial import TrialState, create_trial

from nntrain.cli.sweep.search import Search
from nntrain.cli.sweep.space import Params
from nntrain.cli.sweep.worker import Epoch, Outcome, Task, Worker
from nntrain.errors import warn

Trial = Any

_PRUNER = MedianPruner(n_startup_trials=5, n_warmup_steps=2)


@dataclass
class _Running:
    params: Params
    settings: Sequence[str]
    scores: dict[int, float] = field(default_factory=dict)
    pruned: bool = False
    start: float = field(default_factory=time.monotonic)


def with_settings(options: argparse.Namespace, settings: Sequence[str]) -> argparse.Namespace:
    return argparse.Namespace(**vars(options) | {"set": [*options.set, *settings]})


@dataclass
class Driver:
    options: argparse.Namespace
    search: Search
    monitor: str
    fixed: Sequence[str]
    """Settings that every trial gets."""

    def run(self, count: int) -> Iterator[Trial]:
        """Up to `count` more trials, as they finish."""
        busy: dict[Worker, _Running] = {}
        idle: list[Worker] = []
        try:
            while True:
                while count > 0 and len(busy) < self.options.workers:
                    params = self.search.propose([each.params for each in busy.values()])
                    count = count - 1 if params else 0
                    if params:
                        worker = idle.pop() if idle else Worker()
                        busy[worker] = self._start(worker, params)
                if not busy:
                    return
                ready = wait([worker.pipe for worker in busy])
                for worker in [worker for worker in busy if worker.pipe in ready]:
                    if isinstance(news := worker.receive(), Epoch):
                        worker.send(self._stops(busy[worker], news))
                        continue
                    trial = self._finish(busy[worker], news)
                    del busy[worker]
                    if worker.alive:
                        idle.append(worker)
                    else:
                        worker.close()
                    yield trial
        finally:
            for worker in (*busy, *idle):
                worker.close()

    def _start(self, worker: Worker, params: Params) -> _Running:
        settings = [*self.fixed, *self.search.space.assignments(params)]
        worker.send(Task(with_settings(self.options, settings), self.monitor))
        return _Running(params, settings)

    def _stops(self, running: _Running, news: Epoch) -> bool:
        running.scores[news.epoch] = news.score
        if self.options.prune and not news.last:
            so_far = create_trial(state=TrialState.RUNNING, intermediate_values=running.scores)
            running.pruned = _PRUNER.prune(self.search.study, so_far)
        return running.pruned

    def _finish(self, running: _Running, outcome: Outcome) -> Trial:
        state = TrialState.PRUNED if running.pruned else TrialState.COMPLETE
        trial = create_trial(
            state=TrialState.FAIL if outcome.error else state,
            value=None if outcome.error else outcome.score,
            params=running.params,
            distributions=dict(self.search.space.distributions),
            intermediate_values=running.scores,
            user_attrs={
                "settings": running.settings,
                "seconds": time.monotonic() - running.start,
                "error": outcome.error,
            },
        )
        self.search.study.add_trial(trial)
        for message in outcome.warnings:
            warn(message)
        return self.search.study.get_trials(deepcopy=False)[-1]
