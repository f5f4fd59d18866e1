"""Epochs: train, validate, and test at the end."""

import time
from collections.abc import Callable, Mapping, Sequence

from nntrain.data import Batch, Feed
from nntrain.training.engine import Engine, Mode, Runner
from nntrain.training.history import History, Record
from nntrain.training.metrics import Tally
from nntrain.training.stepper import Stepper

Watcher = Callable[[Runner, Batch], None]
"""Called after each batch, while the runner's buffers hold it."""


class Listener:
    """Hears how a run goes."""

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> None:
        pass

    def step_ended(self, tally: Tally) -> None:
        pass

    def epoch_ended(self, record: Record) -> None:
        pass


def fit(stepper: Stepper, feeds: Mapping[str, Feed], listeners: Sequence[Listener] = ()) -> History:
    engine, history = stepper.engine, History()
    with engine.running():
        while stepper.epochs < engine.network.settings.epochs:
            record = _train_epoch(stepper, feeds["train"], listeners)
            if "valid" in feeds:
                record |= evaluate(engine, feeds["valid"], "valid_")
            history.records.append(record)
            for listener in listeners:
                listener.epoch_ended(record)
        if "test" in feeds:
            history.test = evaluate(engine, feeds["test"], "test_")
    return history


def _train_epoch(stepper: Stepper, feed: Feed, listeners: Sequence[Listener]) -> Record:
    runner, network = stepper.runner, stepper.engine.network
    for listener in listeners:
        listener.epoch_begins(stepper.epochs + 1, network.settings.epochs, feed.count)
    tally, rate, start = Tally(network.signature), stepper.learning_rate, time.perf_counter()
    for batch in feed.batches(
        runner.inputs, runner.labels, epoch=stepper.passes, drop_last=network.settings.drop_last
    ):
        stepper.step(batch)
        tally.add(runner, batch)
        for listener in listeners:
            listener.step_ended(tally)
    stepper.epochs += 1
    stepper.passes += 1
    seconds = time.perf_counter() - start
    return {"epoch": stepper.epochs, **tally.figures(), "learning_rate": rate, "seconds": seconds}


def evaluate(engine: Engine, feed: Feed, prefix: str = "", watch: Watcher | None = None) -> Record:
    runner, tally = engine.runner(Mode.EVALUATE), Tally(engine.network.signature)
    with engine.running():
        for batch in feed.batches(
            runner.inputs, runner.labels, drop_last=engine.network.settings.drop_last
        ):
            runner.run(batch)
            tally.add(runner, batch)
            if watch:
                watch(runner, batch)
    return tally.figures(prefix)
