"""Schedules that fall between two rates, or when training stalls."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Self

from nntrain.config import (
    Above,
    AtLeast,
    Below,
    Count,
    Fraction,
    Name,
    NonNegative,
    Positive,
    PropertyError,
)
from nntrain.errors import ConfigError, suggest
from nntrain.optim.schedulers import Scheduler, SchedulerState, is_cost, schedulers

Share = Annotated[float, Above(0), Below(1)]


@dataclass(frozen=True, kw_only=True)
class _Descent(Scheduler):
    max_learning_rate: NonNegative
    """The first rate."""
    min_learning_rate: NonNegative
    """The rate that it falls to."""
    decay_steps: Count
    """The updates that the fall takes."""

    def __post_init__(self) -> None:
        if self.min_learning_rate > self.max_learning_rate:
            message = "min_learning_rate is above max_learning_rate; swap them"
            raise PropertyError("min_learning_rate", message)


@schedulers.register("cosine")
@dataclass(frozen=True, kw_only=True)
class Cosine(_Descent):
    """A fall along half a cosine, which starts again every `decay_steps` updates."""

    def __call__(self, step: int) -> float:
        done = step % self.decay_steps / self.decay_steps
        return _cosine(self.max_learning_rate, self.min_learning_rate, done)


@schedulers.register("linear")
@dataclass(frozen=True, kw_only=True)
class Linear(_Descent):
    """A straight fall, after which the rate stays at its least."""

    def __call__(self, step: int) -> float:
        high, low = self.max_learning_rate, self.min_learning_rate
        return max(low, high - (high - low) * step / self.decay_steps)


@schedulers.register("one_cycle")
@dataclass(frozen=True, kw_only=True)
class OneCycle(Scheduler):
    """One rise and one fall over the whole run, each along half a cosine. Momentum stays."""

    max_learning_rate: NonNegative
    """The peak."""
    total_steps: Count | None = None
    """The updates of the cycle; by default, those of the run."""
    pct_start: Share = 0.3
    """The share of the cycle that the rise takes."""
    div_factor: Positive = 25.0
    """The first rate is the peak divided by this."""
    final_div_factor: Positive = 1e4
    """The last rate is the first divided by this."""

    def spanning(self, steps: int | None) -> Self:
        if self.total_steps:
            return self
        if steps is None:
            message = "one_cycle cannot count the updates of this run; add 'total_steps = ...'"
            raise PropertyError("total_steps", message)
        return replace(self, total_steps=max(steps, 1))

    def __call__(self, step: int) -> float:
        first = self.max_learning_rate / self.div_factor
        if self.total_steps is None:
            return first
        peak, last = self.pct_start * self.total_steps - 1, self.total_steps - 1
        if step < peak:
            return _cosine(first, self.max_learning_rate, step / peak)
        done = min(1, (step - peak) / (last - peak))
        return _cosine(self.max_learning_rate, first / self.final_div_factor, done)


@schedulers.register("reduce_on_plateau")
@dataclass(frozen=True, kw_only=True)
class ReduceOnPlateau(Scheduler):
    """A rate that drops whenever a figure has stopped getting better."""

    learning_rate: NonNegative
    """The first rate."""
    factor: Share = 0.1
    """A drop multiplies the rate by this."""
    patience: Annotated[int, AtLeast(0)] = 10
    """So many epochs without a gain are borne; the next brings a drop."""
    threshold: Fraction = 1e-4
    """A gain counts if it is more than this share of the best figure."""
    min_learning_rate: NonNegative = 0.0
    """No drop goes below this."""
    monitor: Name | None = None
    """A key of `train --json`; by default `valid_loss`, or `loss` without a validation set."""

    def __call__(self, step: int) -> float:
        return self.learning_rate

    def rate(self, step: int, state: SchedulerState | None = None) -> float:
        # The state counts drops and holds no rate, so a resumed run obeys a changed learning_rate.
        drops = state.get("drops", 0) if state else 0
        floor = self.min_learning_rate / self.learning_rate if self.learning_rate else 0
        return super().rate(step) * min(1, max(math.pow(self.factor, drops), floor))

    def after_epoch(self, state: SchedulerState, figures: Mapping[str, float]) -> SchedulerState:
        key = self.monitor or ("valid_loss" if "valid_loss" in figures else "loss")
        if key not in figures:
            raise ConfigError(f"the scheduler cannot monitor {key!r}; {suggest(key, figures)}")
        figure, best = figures[key], state.get("best")
        if figure is not None and math.isfinite(figure):
            cost = figure if is_cost(key) else -figure
            if best is None or cost < best - self.threshold * abs(best):
                return {**state, "best": cost, "waited": 0}
        if (waited := state.get("waited", 0)) < self.patience:
            return {**state, "waited": waited + 1}
        return {**state, "waited": 0, "drops": state.get("drops", 0) + 1}


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2
