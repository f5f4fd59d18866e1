"""Chooses the next settings from the trials so far, so that a restarted sweep goes the same way."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from nntrain.training.sweep.space import Params, Space
from nntrain.training.sweep.study import Study

_DIGITS = 4
"""A number from a continuous range is rounded to so many digits, which the table shows in full."""


class Search:
    def __init__(self, kind: str, space: Space, study: Study, seed: int) -> None:
        self.kind, self.space, self.study, self.seed = kind, space, study, seed
        self._taken = {space.assignments(trial.params) for trial in study.trials}
        self._candidates = space.grid() if kind == "grid" else self._random()

    def propose(self, running: Sequence[Params]) -> Params | None:
        """Return settings that no trial has had, or None if there are none left."""
        params = self._guided(running) if self.kind == "guided" else next(self._candidates, None)
        while params and self.space.assignments(params) in self._taken:
            params = next(self._candidates, None)
        if params:
            self._taken.add(self.space.assignments(params))
        return params

    def _random(self) -> Iterator[Params]:
        """Draw until the draws only repeat themselves. In a finite space the grid then follows."""
        scratch, repeats = optuna.create_study(sampler=RandomSampler(self._seed(0))), 0
        while repeats < 100 + len(self._taken):
            params = self._ask(scratch)
            repeats = repeats + 1 if self.space.assignments(params) in self._taken else 0
            yield params
        if math.isfinite(self.space.size):
            yield from self.space.grid()

    def _guided(self, running: Sequence[Params]) -> Params:
        sampler = TPESampler(seed=self._seed(len(self._taken) + 1), constant_liar=True)
        scratch = optuna.create_study(sampler=sampler, direction=self.study.direction)
        # The sampler ignores failed trials, and would go back to where training diverges.
        worst = math.inf if self.study.direction.name == "MINIMIZE" else -math.inf
        given = {"distributions": dict(self.space.distributions)}
        for trial in self.study.get_trials(deepcopy=False):
            failed = trial.state is TrialState.FAIL
            scratch.add_trial(
                create_trial(value=worst, params=trial.params, **given) if failed else trial
            )
        for params in running:
            scratch.add_trial(create_trial(state=TrialState.RUNNING, params=params, **given))
        return self._ask(scratch)

    def _ask(self, scratch: Study) -> Params:
        params = scratch.ask(dict(self.space.distributions)).params
        for key, distribution in self.space.distributions.items():
            if isinstance(distribution, FloatDistribution) and distribution.step is None:
                rounded = float(f"{params[key]:.{_DIGITS}g}")
                params[key] = (
                    rounded if distribution.low <= rounded <= distribution.high else params[key]
                )
        return params

    def _seed(self, stream: int) -> int:
        return int(np.random.default_rng([self.seed, stream]).integers(1 << 32))
