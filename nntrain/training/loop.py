"""Epochs: train, validate, and test at the end. It writes no file; listeners do."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from nntrain.data import Batch, Feed
from nntrain.errors import located, note
from nntrain.network import Network, Settings
from nntrain.training.engine import Engine, Mode, Runner
from nntrain.training.history import History, Record
from nntrain.training.loaders import Loader, loaders, plain_loader
from nntrain.training.metrics import MetricAccumulator
from nntrain.training.run import Position, Run
from nntrain.training.stepper import Stepper, all_finite

Watcher = Callable[[Runner, Batch], None]
"""Called after each batch, while the runner's buffers hold it."""


class Listener:
    """Hears how a run goes. A true result at the start or end of a step or an epoch stops it."""

    def run_begins(self, history: History) -> None:
        """The history of a resumed run has its earlier records."""

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> bool | None:
        pass

    def step_begins(self, runner: Runner, batch: Batch) -> bool | None:
        """The batch is in the runner's buffers."""

    def step_ended(self, tally: MetricAccumulator) -> bool | None:
        pass

    def pass_ended(self) -> None:
        """The epoch's training is done, and its validation is to come."""

    def paused(self) -> None:
        """Called often, whenever a checkpoint could be written."""

    def epoch_ended(self, record: Record) -> bool | None:
        pass

    def epochs_ended(self) -> None:
        """The weights are still the last ones, not the best."""

    def weights_chosen(self) -> None:
        """They are those that the run ends with. Only the test is to come."""


def record_keys(network: Network, feeds: Mapping[str, Feed]) -> list[str]:
    keys = MetricAccumulator(network).keys
    return [*keys, *(f"valid_{key}" for key in keys if "valid" in feeds)]


def fingerprints(feeds: Mapping[str, Feed]) -> dict[str, dict[str, str]]:
    """Of the sets that have a say in the weights."""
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
    """Tell the scheduler of the run, and raise now if it cannot follow it."""
    network = stepper.engine.network
    updates = updates_per_epoch(network.settings, feeds["train"])
    stepper.plan(updates and updates * network.settings.epochs)
    if stepper.scheduler and (section := network.description.scheduler):
        with located(section.origin_of("monitor")):
            stepper.scheduler.after_epoch({}, dict.fromkeys(record_keys(network, feeds), 0.0))


class Loop:
    def __init__(
        self, stepper: Stepper, feeds: Mapping[str, Feed], run: Run, listeners: Sequence[Listener]
    ) -> None:
        self.stepper, self.engine, self.feeds = stepper, stepper.engine, feeds
        self.run, self.listeners = run, listeners
        self._pauses = self._hooks("paused")
        self._loaders = loaders(self.engine, feeds, self._pause)

    def _hooks(self, name: str) -> list[Callable[..., object]]:
        """Only those that do something: a small model's step takes a fraction of a millisecond."""
        idle = getattr(Listener, name)
        return [getattr(x, name) for x in self.listeners if getattr(type(x), name) is not idle]

    def _tell(self, name: str, *arguments: object) -> bool:
        return _call_all(self._hooks(name), *arguments)

    def _pause(self, *_: object) -> None:
        for hook in self._pauses:
            hook()

    def fit(self) -> History:
        history = self.run.history
        self._tell("run_begins", history)
        with self.engine.running():
            while not is_over(self.stepper, self.run) and self._train_pass() and self._end_epoch():
                self._pause()
        self._tell("epochs_ended")
        self._choose_weights()
        self._tell("weights_chosen")
        return history

    def _train_pass(self) -> bool:
        """False if a listener stopped it."""
        stepper, run, loader = self.stepper, self.run, self._loaders["train"]
        runner, network = loader.runner, self.engine.network
        if self._tell(
            "epoch_begins", stepper.epochs + 1, network.settings.epochs, loader.feed.count
        ):
            return False
        position = run.position = run.position or Position(stepper.learning_rate)
        tally = run.tally = run.tally or MetricAccumulator(
            network, loader.feed.learned, self.engine.ranks
        )
        before, after = self._hooks("step_begins"), self._hooks("step_ended")
        start = time.perf_counter() - position.seconds
        for batch in loader.batches(stepper.passes, position.batches):
            if before and _call_all(before, runner, batch):
                return False
            stepper.step(batch, runner)
            tally.add(runner, batch)
            run.steps += 1
            position.batches += 1
            position.seconds = time.perf_counter() - start
            if after and _call_all(after, tally):
                return False
            self._pause()
        stepper.flush()
        position.seconds = time.perf_counter() - start
        return True

    def _end_epoch(self) -> bool:
        """False if a listener wants no more."""
        stepper, run = self.stepper, self.run
        assert run.position and run.tally
        if not all_finite(self.engine.store.trained):
            raise stepper.divergence("the weights stopped being finite")
        self._tell("pass_ended")
        record = {"epoch": stepper.epochs + 1, **run.tally.compute()}
        record |= {"learning_rate": run.position.learning_rate, "seconds": run.position.seconds}
        if "valid" in self._loaders:
            record |= _measure(self._loaders["valid"], "valid_", self._pause)
        stepper.epochs += 1
        stepper.passes += 1
        if stepper.scheduler:
            stepper.schedule = stepper.scheduler.after_epoch(stepper.schedule, record)
        run.add(record)
        if run.best is record:
            names = self.engine.moving if self.engine.network.settings.keeps_best else ()
            run.best_weights.clear()
            run.best_weights |= {name: self.engine.weights[name].copy() for name in names}
        return not self._tell("epoch_ended", record)

    def _choose_weights(self) -> None:
        run, settings = self.run, self.engine.network.settings
        run.history.kept = run.history.records[-1] if run.history.records else {}
        if self.stepper.epochs < settings.epochs and is_over(self.stepper, run):
            epochs = f"{run.waited} epoch{'s' * (run.waited > 1)}"
            note(f"stopped early: {run.monitor} has not got better for {epochs}")
        if settings.keeps_best and run.best and run.best_weights:
            self.engine.assign(run.best_weights)
            run.history.kept, figure = run.best, f"{run.monitor} {run.best[run.monitor]:.6g}"
            note(f"kept the weights of epoch {run.best['epoch']}, the best: {figure}")


def _call_all(hooks: Iterable[Callable[..., object]], *arguments: object) -> bool:
    """Every one is called, even after one has asked to stop."""
    answers = [hook(*arguments) for hook in hooks]
    return any(answers)


def evaluate(engine: Engine, feed: Feed, prefix: str = "", watch: Watcher | None = None) -> Record:
    with engine.running():
        return _measure(plain_loader(engine, feed, Mode.EVALUATE), prefix, watch)


def _measure(loader: Loader, prefix: str, watch: Watcher | None) -> Record:
    runner, engine = loader.runner, loader.engine
    tally = MetricAccumulator(engine.network, loader.feed.learned, engine.ranks)
    for batch in loader.batches():
        runner.run(batch)
        tally.add(runner, batch)
        if watch:
            watch(runner, batch)
    return tally.compute(prefix)
