"""The loop over epochs, which trains and validates. It leaves all files to its listeners."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller

from nntrain.data import Batch, Feed
from nntrain.errors import located, note, warn
from nntrain.network import Settings
from nntrain.training.engine import Engine, Mode
from nntrain.training.history import History, Record
from nntrain.training.loaders import Loader, loaders, plain_loader
from nntrain.training.metrics import MetricAccumulator, record_keys
from nntrain.training.run import Position, Run
from nntrain.training.runner import Runner
from nntrain.training.stepper import Stepper
from nntrain.training.thresholds import detects_anomalies, set_threshold

_MOST_OF_FIRST_WEIGHTS = 0.05

Watcher = Callable[[Runner, Batch], None]
"""Called after each batch, while the runner's buffers hold it."""


class Listener:
    """Follows a run. Returning True at the start or end of a step or an epoch stops the run."""

    def run_begins(self, history: History) -> None:
        """The history of a resumed run has its earlier records."""

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> bool | None:
        pass

    def step_begins(self, runner: Runner, batch: Batch) -> bool | None:
        """The batch is in the runner's buffers."""

    def step_ended(self, metrics: MetricAccumulator) -> bool | None:
        pass

    def pass_ended(self) -> None:
        """The epoch's training is done, and its validation is to come."""

    def at_safe_point(self) -> None:
        """Called often, at moments when the state is consistent and a checkpoint is possible."""

    def epoch_ended(self, record: Record) -> bool | None:
        pass

    def epochs_ended(self) -> None:
        """The weights are still the last ones, not the best."""

    def weights_chosen(self) -> None:
        """The weights are those that the run ends with. Only the test is to come."""

    def run_ended(self, history: History) -> None:
        """The history has the test's metrics too."""


def fingerprints(feeds: Mapping[str, Feed]) -> dict[str, dict[str, str]]:
    """Return the fingerprints of the data sets that affect the trained weights."""
    return {role: feeds[role].fingerprint() for role in ("train", "valid") if role in feeds}


def is_over(stepper: Stepper, run: Run) -> bool:
    settings = stepper.engine.network.settings
    return stepper.epochs >= settings.epochs or run.waited >= (settings.patience or math.inf)


def updates_per_epoch(settings: Settings, feed: Feed) -> int | None:
    if feed.count is None:
        return None
    batches = (math.floor if settings.drop_last else math.ceil)(feed.count / settings.batch_size)
    return math.ceil(batches / max(settings.virtual_batch, 1))


def plan_schedule(stepper: Stepper, feeds: Mapping[str, Feed]) -> None:
    """Tell the scheduler how long the run is, and raise now if it monitors an unknown metric."""
    network = stepper.engine.network
    updates = updates_per_epoch(network.settings, feeds["train"])
    stepper.plan(updates and updates * network.settings.epochs)
    decay, span = network.settings.average_decay, stepper.span
    if decay and span and decay ** (span - 1) > _MOST_OF_FIRST_WEIGHTS:
        warn(
            f"after the run's {span:,} updates, {decay ** (span - 1):.0%} of the average is still "
            f"the first weights; try average_decay = {max(1 - 10 / span, 0):.4g}",
            network.description.model.origin_of("average_decay"),
        )
    if stepper.scheduler and (section := network.description.scheduler):
        with located(section.origin_of("monitor")):
            stepper.scheduler.after_epoch({}, dict.fromkeys(record_keys(network, feeds), 0.0))


class Loop:
    def __init__(
        self, stepper: Stepper, feeds: Mapping[str, Feed], run: Run, listeners: Sequence[Listener]
    ) -> None:
        self.stepper, self.engine, self.feeds = stepper, stepper.engine, feeds
        self.run, self.listeners = run, listeners
        self._loaders = loaders(self.engine, feeds, self._safe_point)

    def _notify(self, event: Callable[[Listener], bool | None]) -> bool:
        """Tell every listener, even after one has asked to stop, and return whether one has."""
        return any(list(map(event, self.listeners)))

    def _safe_point(self, *_: object) -> None:
        self._notify(lambda listener: listener.at_safe_point())

    def fit(self) -> History:
        self._notify(lambda listener: listener.run_begins(self.run.history))
        with self.engine.running():
            while not is_over(self.stepper, self.run) and self._train_pass() and self._end_epoch():
                self._safe_point()
        self._notify(lambda listener: listener.epochs_ended())
        self._choose_weights()
        with self.engine.running():
            self._set_threshold(final=True)
        self._notify(lambda listener: listener.weights_chosen())
        return self.run.history

    def _train_pass(self) -> bool:
        """Train for the rest of the epoch. Return False if a listener stopped the run."""
        stepper, run, loader = self.stepper, self.run, self._loaders["train"]
        runner, network = loader.runner, self.engine.network
        counts = stepper.epochs + 1, network.settings.epochs, loader.feed.count
        if self._notify(lambda listener: listener.epoch_begins(*counts)):
            return False
        position = run.position = run.position or Position(stepper.learning_rate)
        metrics = run.metrics = run.metrics or MetricAccumulator(
            network, loader.feed.learned, self.engine.ranks
        )
        start = time.perf_counter() - position.seconds
        for batch in loader.batches(stepper.passes, position.batches):
            if self._notify(methodcaller("step_begins", runner, batch)):
                return False
            stepper.step(batch, runner, first=not position.batches)
            metrics.add(runner, batch)
            run.steps += 1
            position.batches += 1
            position.seconds = time.perf_counter() - start
            if self._notify(lambda listener: listener.step_ended(metrics)):
                return False
            self._safe_point()
        stepper.flush()
        position.seconds = time.perf_counter() - start
        return True

    def _end_epoch(self) -> bool:
        """Validate and record the epoch. Return False if a listener stopped the run."""
        stepper, run = self.stepper, self.run
        assert run.position and run.metrics
        stepper.check_finite()
        stepper.average.use_average()
        self._set_threshold()
        self._notify(lambda listener: listener.pass_ended())
        record = {"epoch": stepper.epochs + 1, **run.metrics.compute()}
        record |= {"learning_rate": run.position.learning_rate, "seconds": run.position.seconds}
        if "valid" in self._loaders:
            record |= _evaluate(self._loaders["valid"], "valid_", self._safe_point)
        stepper.epochs += 1
        stepper.passes += 1
        if stepper.scheduler:
            stepper.schedule = stepper.scheduler.after_epoch(stepper.schedule, record)
        run.add(record)
        if run.best is record:
            names = self.engine.moving if self.engine.network.settings.keeps_best else ()
            run.best_weights.clear()
            run.best_weights |= {name: self.engine.weights[name].copy() for name in names}
        return not self._notify(lambda listener: listener.epoch_ended(record))

    def _set_threshold(self, *, final: bool = False) -> None:
        """An anomaly score's threshold follows the weights, so that every saved model has it."""
        if detects_anomalies(self.engine.network) and self.run.steps:
            loader = self._loaders.get("valid")
            loader = loader or plain_loader(self.engine, self.feeds["train"], Mode.EVALUATE)
            set_threshold(loader, final=final)

    def _choose_weights(self) -> None:
        run, settings = self.run, self.engine.network.settings
        self.stepper.average.use_average()
        run.history.kept = run.history.records[-1] if run.history.records else {}
        if self.stepper.epochs < settings.epochs and is_over(self.stepper, run):
            epochs = f"{run.waited} epoch{'s' * (run.waited > 1)}"
            note(f"stopped early: {run.monitor} has not got better for {epochs}")
        if settings.keeps_best and run.best and run.best_weights:
            self.stepper.assign(run.best_weights)
            run.history.kept, score = run.best, f"{run.monitor} {run.best[run.monitor]:.6g}"
            note(f"kept the weights of epoch {run.best['epoch']}, the best: {score}")


def evaluate(engine: Engine, feed: Feed, prefix: str = "", watch: Watcher | None = None) -> Record:
    with engine.running():
        return _evaluate(plain_loader(engine, feed, Mode.EVALUATE), prefix, watch)


def _evaluate(loader: Loader, prefix: str, watch: Watcher | None) -> Record:
    runner, engine = loader.runner, loader.engine
    metrics = MetricAccumulator(engine.network, loader.feed.learned, engine.ranks)
    for batch in loader.batches():
        runner.run(batch)
        metrics.add(runner, batch)
        if watch:
            watch(runner, batch)
    return metrics.compute(prefix)
