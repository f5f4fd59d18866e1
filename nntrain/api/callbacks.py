"""Callbacks: the user's code, which a run calls before and after each step and epoch."""

from collections.abc import Callable, Iterable, Sequence

from nntrain.api.arguments import as_list
from nntrain.data import Batch, Preprocessing
from nntrain.errors import ConfigError
from nntrain.graph import Array
from nntrain.runtime.ranks import Ranks
from nntrain.training import Listener
from nntrain.training.history import Record
from nntrain.training.metrics import MetricAccumulator
from nntrain.training.runner import Runner

Outputs = Array | tuple[Array, ...]


def one_or_all(outputs: Sequence[Array]) -> Outputs:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class RunState:
    """Where a run stands, for a callback."""

    def __init__(self) -> None:
        self.epoch = 0
        """Counted from 1."""
        self.step = 0
        """Counted from 1 in each epoch."""
        self.loss: float | None = None
        """The loss of the last step."""
        self.predictions: Outputs | None = None
        """The outputs of the last step, from the weights before its update."""
        self.figures: Record = {}
        """The metrics of the last whole epoch, with the keys of `nntrain train --json`."""
        self.stopped = False
        """Whether a callback has called `stop`."""

    def stop(self) -> None:
        """End the run before its next step. It still keeps the best weights, and tests."""
        self.stopped = True


class Callback:
    """Override any of the four methods.

    They may predict, evaluate, save, and set weights or the learning rate.
    """

    def before_epoch(self, run: RunState) -> None:
        """The epoch's first batch is not yet read."""

    def before_step(self, run: RunState) -> None:
        """The step's batch is read, and the model has not yet seen it."""

    def after_step(self, run: RunState) -> None:
        """`run.loss` and `run.predictions` are this step's."""

    def after_epoch(self, run: RunState) -> None:
        """Validation is done, and `run.figures` are this epoch's."""


def checked_callbacks(given: object) -> list[Callback | Listener]:
    """The command line passes listeners, which see more of a run and cost less than callbacks."""
    callbacks = as_list(given)
    for callback in callbacks:
        if not isinstance(callback, Callback | Listener):
            raise ConfigError(f"expected an instance of nntrain.Callback, got {callback!r:.60}")
    return callbacks


class CallbackCaller(Listener):
    """Calls the user's callbacks. If they stop the run on one rank, it stops on all."""

    def __init__(
        self,
        callbacks: list[Callback],
        preprocessing: Preprocessing,
        step: int,
        ranks: Ranks | None,
    ) -> None:
        self._callbacks, self._preprocessing, self._ranks = callbacks, preprocessing, ranks
        self._run = RunState()
        self._run.step = step
        self._watches_steps = any(type(c).before_step != Callback.before_step for c in callbacks)

    def _call(self, hooks: Iterable[Callable[[RunState], None]]) -> bool:
        for hook in hooks:
            hook(self._run)
        return self._ranks.any(self._run.stopped) if self._ranks else self._run.stopped

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> bool:
        self._run.epoch = epoch
        return self._call(c.before_epoch for c in self._callbacks)

    def step_begins(self, runner: Runner, batch: Batch) -> bool:
        self._runner, self._count = runner, batch.count
        self._run.step += 1
        # All programs share one arena, so a callback that predicts overwrites the batch.
        buffers = [*runner.inputs, *runner.labels] if self._watches_steps else []
        copies = [buffer.copy() for buffer in buffers]
        stopped = self._call(c.before_step for c in self._callbacks)
        for buffer, saved in zip(buffers, copies):
            buffer[...] = saved
        return stopped

    def step_ended(self, metrics: MetricAccumulator) -> bool:
        outputs = [y[: self._count].copy() for y in self._runner.outputs]
        self._run.loss = self._runner.loss
        self._run.predictions = one_or_all(self._preprocessing.outputs(outputs))
        return self._call(c.after_step for c in self._callbacks)

    def epoch_ended(self, record: Record) -> bool:
        self._run.figures = dict(record)
        stopped, self._run.step = self._call(c.after_epoch for c in self._callbacks), 0
        return stopped
