"""Learning rates, as functions of the number of updates done."""

import bisect
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

from nntrain.config import AtLeast, Count, NonNegative, Positive, PropertyError, Registry

SchedulerState = Mapping[str, float]
"""What a scheduler has learned from the epochs so far. It starts empty; checkpoints hold it."""


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    """A scheduler is its `__call__`. Training asks `rate`, which adds what all of them share."""

    warmup_steps: Annotated[int, AtLeast(0)] = 0
    """Over so many first updates, the rate is multiplied by a factor that rises evenly to 1."""

    def __call__(self, step: int) -> float:
        """The rate of an update. Steps count from 0, across epochs."""
        raise NotImplementedError

    def rate(self, step: int, state: SchedulerState | None = None) -> float:
        """The rate of an update, with the warm-up."""
        return self(step) * min(1, (step + 1) / max(self.warmup_steps, 1))

    def spanning(self, steps: int | None) -> Self:
        """This schedule for a run of so many updates, if they can be counted."""
        return self

    def after_epoch(self, state: SchedulerState, figures: Mapping[str, float]) -> SchedulerState:
        """The state after an epoch with these figures."""
        return state


schedulers = Registry("scheduler", Scheduler, modules=["nntrain.optim.annealing"])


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


def is_cost(figure: str) -> bool:
    """Whether less of a figure, such as `valid_loss`, is better."""
    return figure.endswith(("loss", "mae", "mse"))
