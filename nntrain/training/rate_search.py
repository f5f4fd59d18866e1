"""The range test: a short training in which the learning rate rises until the loss does."""

import itertools
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nntrain.errors import TrainingError
from nntrain.graph import Array
from nntrain.training.engine import Mode
from nntrain.training.fitting import check_ready
from nntrain.training.learner import Learner
from nntrain.training.loaders import plain_loader

_NEIGHBOURS = 4
"""A loss is smoothed with this many on each side, as single batches are noisy."""
_DIVERGED = 4
"""The test ends once three losses in a row are this many times the largest of the first ones."""


class RateCurve(NamedTuple):
    rates: Array
    losses: Array
    """Each was measured after the update at its rate."""

    @property
    def smoothed(self) -> Array:
        starts = range(-_NEIGHBOURS, len(self.losses) - _NEIGHBOURS)
        return np.array([self.losses[max(n, 0) : n + 2 * _NEIGHBOURS + 1].mean() for n in starts])

    @property
    def suggestion(self) -> float | None:
        """A tenth of the rate with the lowest loss, if the loss fell by more than its noise."""
        smoothed, first = self.smoothed, self.losses[: 2 * _NEIGHBOURS + 1]
        if len(self.losses) <= len(first) or smoothed.min() >= first.mean() - first.std():
            return None
        return float(f"{self.rates[smoothed.argmin()] / 10:.2g}")


def range_test(learner: Learner, rates: Array) -> RateCurve:
    """Make an update at each of the rates. This spoils the learner's weights."""
    check_ready(learner)
    stepper, losses, pending = learner.stepper, list[float](), list[float]()
    stepper.restart()
    loader = plain_loader(learner.engine, learner.feeds()["train"], Mode.TRAIN)
    batches = itertools.chain.from_iterable(map(loader.batches, itertools.count()))
    # A loss that is no longer finite ends the test, as one that is merely large does.
    with learner.engine.running(), suppress(TrainingError):
        for rate in (*rates, 0):
            stepper.fixed_rate, done = float(rate), stepper.steps + stepper.skipped
            while stepper.steps + stepper.skipped == done:  # A virtual batch takes several steps.
                pending.append(stepper.step(next(batches), loader.runner))
            losses.append(float(np.mean(pending)))
            pending.clear()
            if min(losses[-3:]) > _DIVERGED * max(map(abs, losses[: 2 * _NEIGHBOURS])):
                break
    if len(losses) < 2:
        raise stepper.divergence("the loss stopped being finite")
    return RateCurve(rates[: len(losses) - 1], np.array(losses[1:]))
