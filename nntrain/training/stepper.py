"""One training step. The epoch loop and sessions both drive this."""

import math
from functools import cached_property

import numpy as np

from nntrain.data import Batch
from nntrain.errors import ConfigError, TrainingError
from nntrain.formats import Progress
from nntrain.optim import Adam, Update
from nntrain.training.engine import Engine, Mode, Runner


class Stepper:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.epochs = self.steps = 0
        """Done in this run, or in all that it continues."""
        self.passes = self.samples = 0
        """Epochs and samples ever seen. They decide the order of samples, and random numbers."""

    @cached_property
    def update(self) -> Update:
        engine, network = self.engine, self.engine.network
        if network.optimizer is None:
            message = "the model has no optimizer; add an [Optimizer] section with 'type = adam'"
            raise ConfigError(message, network.description.model.origin)
        return Update(
            network.optimizer,
            engine.weights,
            network.treatments(),
            engine.lanes,
            engine.target.threads,
        )

    @property
    def runner(self) -> Runner:
        """The training program, whose buffers take the batch."""
        return self.engine.runner(Mode.TRAIN)

    @property
    def learning_rate(self) -> float:
        """That of the next update."""
        network = self.engine.network
        return network.scheduler(self.steps) if network.optimizer and network.scheduler else 0.0

    def step(self, batch: Batch) -> float:
        """Learn from the batch in the runner's buffers; the result is its loss before that."""
        runner, update = self.runner, self.update
        runner.run(batch, self.samples, seed=1 / batch.total)
        if not math.isfinite(loss := runner.loss):
            raise TrainingError(
                f"the loss became {loss} in epoch {self.epochs + 1}, at step {self.steps + 1}; "
                f"try a learning rate below {self.learning_rate:g}, 'clip_grad_by_norm = 1' in "
                "[Model], or 'standardize = true' in [train_set]"
            )
        runner.executable.commit()
        update.apply(self.steps, self.learning_rate)
        self.steps += 1
        self.samples += batch.total
        return loss

    def restart(self) -> None:
        """Forget the counters and the optimizer's state, but not the weights."""
        if self.steps:
            for array in self.update.state.values():
                array.fill(0)
        self.epochs = self.steps = 0

    def progress(self) -> Progress | None:
        optimizer = self.engine.network.optimizer
        if type(optimizer) is not Adam:  # NNTrainer keeps the state of no other.
            return Progress(self.epochs, self.steps) if optimizer else None
        store, arrays = self.engine.store, self.update.state.values()
        first, second = (
            store.views(x * factor) for x, factor in zip(arrays, optimizer.moment_factors)
        )
        return Progress(
            self.epochs, self.steps, {name: (first[name], second[name]) for name in first}
        )

    def resume(self, progress: Progress) -> None:
        self.restart()
        self.epochs = progress.epochs
        self.steps, optimizer = progress.steps, self.engine.network.optimizer
        if isinstance(optimizer, Adam) and progress.moments:
            for index, array in enumerate(self.update.state.values()):
                for name, target in self.engine.store.views(array).items():
                    np.divide(
                        progress.moments[name][index], optimizer.moment_factors[index], target
                    )
