"""Keeps the workers busy, prunes, and puts each finished trial into the study."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any

from optuna.pruners import MedianPruner
from optuna.trial import TrialState, create_trial

from nntrain.errors import warn
from nntrain.training.sweep.search import Search
from nntrain.training.sweep.space import Params
from nntrain.training.sweep.worker import Epoch, Opener, Outcome, Task, Worker

Trial = Any

_PRUNER = MedianPruner(n_startup_trials=5, n_warmup_steps=2)


@dataclass
class _Running:
    params: Params
    settings: Sequence[str]
    scores: dict[int, float] = field(default_factory=dict)
    pruned: bool = False
    start: float = field(default_factory=time.monotonic)


@dataclass
class Driver:
    open_model: Opener
    search: Search
    monitor: str
    fixed: Sequence[str]
    """Settings that every trial gets."""
    workers: int
    prune: bool

    def run(self, count: int) -> Iterator[Trial]:
        """Run up to `count` more trials, and yield each as it finishes."""
        busy: dict[Worker, _Running] = {}
        idle: list[Worker] = []
        try:
            while True:
                while count > 0 and len(busy) < self.workers:
                    params = self.search.propose([each.params for each in busy.values()])
                    count = count - 1 if params else 0
                    if params:
                        worker = idle.pop() if idle else Worker()
                        busy[worker] = self._start(worker, params)
                if not busy:
                    return
                ready = wait([worker.pipe for worker in busy])
                for worker in [worker for worker in busy if worker.pipe in ready]:
                    if isinstance(message := worker.receive(), Epoch):
                        worker.send(self._stops(busy[worker], message))
                        continue
                    trial = self._finish(busy[worker], message)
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
        worker.send(Task(self.open_model, settings, self.monitor))
        return _Running(params, settings)

    def _stops(self, running: _Running, message: Epoch) -> bool:
        running.scores[message.epoch] = message.score
        if self.prune and not message.last:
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
