"""One training step. The epoch loop and sessions both drive this."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nntrain.config import PropertyError
from nntrain.data import Batch
from nntrain.errors import ConfigError, TrainingError, warn
from nntrain.formats.contents import first_not_finite
from nntrain.graph import Array
from nntrain.optim import SchedulerState
from nntrain.optim.scaling import LossScale
from nntrain.training.averaging import WeightAverage
from nntrain.training.engine import Engine, Mode
from nntrain.training.runner import Runner
from nntrain.training.updater import Updater


class Accumulated(NamedTuple):
    """What went into the sum of gradients that no update has used yet."""

    steps: int = 0
    weight: float = 0
    """The sum over this is the mean gradient."""
    overflowed: bool = False


def all_finite(x: Array) -> bool:
    # The product is the quickest pass, but it can overflow where no element does.
    return math.isfinite(np.dot(x, x)) or (math.isfinite(x.min()) and math.isfinite(x.max()))


class Stepper:
    """`step` learns from one batch. `accumulate` and then `end_step` do so from several."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.update = engine, Updater(engine)
        self.average = WeightAverage(engine, self.update)
        self.passes = self.samples = 0
        """Epochs and samples ever seen. They decide the order of samples, and random numbers."""
        self.virtual_rate: float | None = None
        """The learning rate while there is a virtual batch."""
        self.scheduler = engine.network.scheduler
        self.span: int | None = None
        """The updates of the whole run, if they were counted."""
        self._begin()

    def _begin(self) -> None:
        self.epochs = self.steps = self.skipped = 0
        """In this run, or in all that it continues. `steps` counts updates."""
        self.schedule: SchedulerState = {}
        self.fixed_rate: float | None = None
        """A rate that was set by hand, in place of the scheduler's."""
        self.dynamic_scale: LossScale | None = None
        self.accumulated = Accumulated()

    def restart(self) -> None:
        """Forget the counters and the optimizer's state, but not the weights."""
        self.update.clear()
        self.average.clear()
        self._begin()

    def assign(self, weights: Mapping[str, Array]) -> None:
        """Replace weights, both in the average and among those that training goes on from."""
        latest = self.average.latest()
        self.engine.assign(weights)
        for name in latest.keys() & weights.keys():
            latest[name][...] = weights[name]

    def plan(self, updates: int | None) -> None:
        """Fit the scheduler to a run of so many updates."""
        network = self.engine.network
        try:
            self.scheduler = network.scheduler and network.scheduler.spanning(updates)
        except PropertyError as error:
            section = network.description.scheduler
            raise ConfigError(error.message, section.origin if section else None) from None
        self.span = updates

    @property
    def runner(self) -> Runner:
        """The training program, whose buffers take the batch."""
        return self.engine.runner(Mode.TRAIN)

    @property
    def learning_rate(self) -> float:
        """That of the next update."""
        network = self.engine.network
        if not (network.optimizer and self.scheduler):
            return 0.0
        if self.virtual_rate is not None and network.settings.virtual_batch > 1:
            return self.virtual_rate
        if self.fixed_rate is not None:
            return self.fixed_rate
        return self.scheduler.rate(self.steps, self.schedule)

    @property
    def loss_scale(self) -> float:
        settings = self.engine.network.settings
        if not settings.kept_type:
            return 1.0
        moved = self.dynamic_scale if settings.dynamic_loss_scale else None
        return moved.factor if moved else settings.loss_scale

    def step(
        self, batch: Batch, runner: Runner | None = None, checked: bool = False, first: bool = True
    ) -> float:
        """Learn from the batch in the runner's buffers; the result is its loss before that.

        `checked` refuses a gradient that is not finite. Otherwise the next loss gives it away.
        `first` is false if the batch follows full ones from the same set of samples.
        """
        runner = runner or self.runner
        settings = self.engine.network.settings
        if settings.virtual_batch > 1 or self.accumulated.weight:
            self.accumulate(batch, runner, batch.total / settings.batch_size, checked, first)
            self.end_step()
            return runner.loss
        if finite := self._differentiate(batch, runner, 1, checked):
            self.update.move_statistics(self._shares_of_statistics(batch, first))
        self._conclude(overflowed=not finite)
        return runner.loss

    def accumulate(
        self, batch: Batch, runner: Runner, weight: float, checked: bool, first: bool
    ) -> None:
        """Add the batch's mean gradient, times `weight`, to the sum."""
        steps, before, overflowed = self.accumulated
        if self._differentiate(batch, runner, weight, checked):
            self.update.move_statistics(self._shares_of_statistics(batch, first))
            self.update.accumulate()
        else:
            overflowed = True
        self.accumulated = Accumulated(steps, before + weight, overflowed)

    def end_step(self) -> None:
        """End a step that was accumulated. If it fills the virtual batch, the weights move."""
        self.accumulated = self.accumulated._replace(steps=self.accumulated.steps + 1)
        if self.accumulated.steps >= self.engine.network.settings.virtual_batch:
            self.flush()

    def keep_accumulated(self) -> None:
        """End a step that was accumulated, and leave the sum to the caller."""
        self._adapt_scale(self.accumulated.overflowed)
        self.accumulated = self.accumulated._replace(overflowed=False)

    def flush(self) -> None:
        """Make an update of what was accumulated, however little that is."""
        if self.accumulated.weight:
            self.update.average(self.accumulated.weight)
            overflowed = self.accumulated.overflowed
            self.discard()
            self._conclude(overflowed)

    def discard(self) -> None:
        if self.accumulated.weight:
            self.update.accumulated.fill(0)
        self.accumulated = Accumulated()

    def apply(self, gradients: Mapping[str, Array]) -> None:
        """Make an update of these gradients, in place of what was accumulated."""
        self.update.require_optimizer()
        store = self.engine.store
        for name, view in store.views(store.gradient).items():
            view[...] = gradients[name]
        self._move_weights()
        self.discard()

    def _move_weights(self) -> None:
        self.average.use_latest()
        self.update.apply(self.steps, self.learning_rate)
        self.average.add()
        self.steps += 1

    def _differentiate(self, batch: Batch, runner: Runner, weight: float, checked: bool) -> bool:
        """Leave `weight` times the mean gradient in the store, and say whether it is finite."""
        half, scale = self.engine.network.settings.kept_type, self.loss_scale
        self.average.use_latest()
        runner.run(batch, self.samples, grad_scale=scale * weight / batch.total)
        if not math.isfinite(loss := runner.loss):
            raise self.divergence(f"the loss became {loss}")
        finite = not (half or checked) or self.update.unscale(scale)
        if not (finite or half):
            raise self.divergence("the gradient stopped being finite")
        for name in self.engine.training_trace.updates if checked else ():
            if not all_finite(self.engine.store.pending(name)):
                raise self.divergence(f"{name} stopped being finite")
        self.samples += batch.total
        return finite

    def check_finite(self) -> None:
        """Raise if a moving statistic, a weight or the optimizer's state is not finite.

        The loss does not tell: an infinite variance or second moment only makes a unit stand still.
        """
        store = self.engine.store
        suspects = {name: store[name] for name in self.engine.training_trace.updates}
        for flat in (store.trained, *self.update.state.values()):
            if not all_finite(flat):
                what = "" if flat is store.trained else "the optimizer's state for "
                suspects |= {what + name: x for name, x in reversed(store.views(flat).items())}
        if bad := first_not_finite(suspects):
            raise self.divergence(f"{bad} stopped being finite")

    def divergence(self, symptom: str) -> TrainingError:
        return TrainingError(
            f"{symptom} in epoch {self.epochs + 1}, at step {self.steps + 1}; "
            f"try a learning rate below {self.learning_rate:g}, 'clip_grad_by_norm = 1' in "
            "[Model], or 'standardize = true' in [train_set]; look for huge values in the data"
        )

    def _conclude(self, overflowed: bool) -> None:
        if not overflowed:
            self._move_weights()
        self._adapt_scale(overflowed)

    def _adapt_scale(self, overflowed: bool) -> None:
        settings = self.engine.network.settings
        if not settings.kept_type:
            return
        self.skipped += overflowed
        scale = self.dynamic_scale or LossScale(settings.loss_scale)
        if settings.dynamic_loss_scale:
            self.dynamic_scale = scale.after(
                overflowed, settings.num_of_not_nan_iter_th, settings.loss_scale
            )
        if overflowed and self.loss_scale == scale.factor:
            warn(
                f"updates are skipped, as {settings.kept_type} overflows at a loss scale of "
                f"{scale.factor:g}; try 'dynamic_loss_scale = true', smaller inputs, or "
                "'model_tensor_type = BF16-BF16'",
                self.engine.network.description.model.origin_of("model_tensor_type"),
            )

    def _shares_of_statistics(self, batch: Batch, first: bool) -> dict[str, float]:
        """How much of its usual way each moving average goes in this step, if not all of it.

        That way is in proportion to 1 - momentum, so the program can stay as it is. It is shorter
        in a virtual batch, and the samples that are left over after full batches count for less.
        """
        settings, shares = self.engine.network.settings, dict[str, float]()
        if settings.virtual_batch <= 1 and batch.total == settings.batch_size > 1:
            return shares
        stated, root = settings.virtual_batch_momentum, 1 / max(settings.virtual_batch, 1)
        for name, (own, fewest_samples) in self.engine.training_trace.averages.items():
            share = 1 if first else batch.total / settings.batch_size
            if settings.virtual_batch > 1:
                share *= (1 - (own**root if stated is None else stated)) / (1 - own)
            shares[name] = share if batch.total >= fewest_samples else 0
        return {name: share for name, share in shares.items() if share != 1}
