"""Learning rates, as functions of the number of updates done."""

import bisect
import itertools
import math
from dataclasses import dataclass
from typing import Annotated

from nntrain.config import AtLeast, Count, NonNegative, Positive, PropertyError, Registry


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    def __call__(self, step: int) -> float:
        """The rate of an update. Steps count from 0, across epochs."""
        raise NotImplementedError


schedulers = Registry("scheduler", Scheduler)


@schedulers.register("constant")
@dataclass(frozen=True, kw_only=True)
class Constant(Scheduler):
    """One rate throughout."""

    learning_rate: NonNegative
    """The rate."""

    def __call__(self, step: int) -> float:
        return self.learning_rate


@schedulers.register("exponential")
@dataclass(frozen=True, kw_only=True)
class Exponential(Scheduler):
    """Smooth decay, by a factor of `decay_rate` over every `decay_steps` updates."""

    learning_rate: NonNegative
    """The first rate."""
    decay_rate: Positive
    """The factor."""
    decay_steps: Count
    """The updates over which the rate falls by that factor."""

    def __call__(self, step: int) -> float:
        return self.learning_rate * math.pow(self.decay_rate, step / self.decay_steps)


@schedulers.register("step")
@dataclass(frozen=True, kw_only=True)
class Step(Scheduler):
    """A list of rates, each up to and including an update."""

    learning_rate: tuple[NonNegative, ...]
    """The rates: one more than there are boundaries."""
    iteration: tuple[Annotated[int, AtLeast(0)], ...]
    """The last update of each rate but the last, rising."""

    def __post_init__(self) -> None:
        if len(self.learning_rate) != len(self.iteration) + 1:
            counts = f"{len(self.iteration) + 1} rates, not {len(self.learning_rate)}"
            raise PropertyError(
                "learning_rate", f"with this iteration list, learning_rate needs {counts}"
            )
        if any(a >= b for a, b in itertools.pairwise(self.iteration)):
            raise PropertyError("iteration", "iteration must rise from each number to the next")

    def __call__(self, step: int) -> float:
        return self.learning_rate[bisect.bisect_left(self.iteration, step)]
