"""What a run writes as it goes, and whether a checkpoint is one that it can go on from."""

import json
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nntrain.errors import ConfigError, FormatError, Origin, TrainingError, note, warn
from nntrain.formats import native
from nntrain.training import state
from nntrain.training.history import History, Record
from nntrain.training.loop import Listener, fingerprints, is_over
from nntrain.training.metrics import MetricAccumulator
from nntrain.training.run import Run, costs
from nntrain.training.signals import Postponed

if TYPE_CHECKING:
    from nntrain.training.learner import Learner


def check_replaceable(path: Path) -> None:
    """For a run that starts afresh where another has left a checkpoint."""
    if not path.exists():
        return
    finished = True
    with suppress(FormatError, LookupError, TypeError, ValueError):
        finished = json.loads(native.read_metadata(path)[state.KEY])["finished"]
    if not finished:
        raise ConfigError(
            "it holds a run that has not finished; go on with --resume (resume=True in Python), "
            "or remove the file to start afresh",
            Origin(str(path)),
        )
    warn("this run replaces the file that is there", Origin(str(path)))


@contextmanager
def _while_running() -> Iterator[None]:
    """The path was writable when the run began, so the fault is no longer the user's input."""
    try:
        yield
    except FormatError as error:
        raise TrainingError(
            f"{error.message}. An earlier file is as it was", error.origin
        ) from None


class WeightSaver(Listener):
    """`save_path` and `save_best_path`, which are `.bin` files unless they are named as ours."""

    def __init__(self, learner: "Learner") -> None:
        self._learner, self._records = learner, list[Record]()

    def run_begins(self, history: History) -> None:
        self._records = history.records

    def _save(self, path: Path | None) -> None:
        if path and self._learner.engine.leads:
            with _while_running():
                self._learner.save(path, "safetensors" if path.suffix == ".safetensors" else "bin")

    def weights_chosen(self) -> None:
        if self._learner.settings.keeps_best:
            self._save(self._learner.settings.save_path)

    def pass_ended(self) -> None:
        self._save(self._learner.settings.save_path)

    def epoch_ended(self, record: Record) -> None:
        settings = self._learner.settings
        if settings.save_best_path:
            # Unless it is told otherwise, it goes by NNTrainer's rule.
            usual = ["valid_accuracy", "valid_loss"] if "valid_loss" in record else ["loss"]
            keys = [settings.monitor] if settings.monitor else usual
            if min(self._records, key=lambda each: costs(each, keys)) is record:
                self._save(settings.save_best_path)


class Checkpointer(Listener):
    """Without a `path` it writes only when a signal comes, and only if `rescue` gives one.

    Every rank of a job has one, to hand over its sums, but only the first has a path.
    """

    def __init__(
        self,
        learner: "Learner",
        run: Run,
        signals: Postponed,
        path: Path | None,
        rescue: Callable[[], Path] | None,
    ) -> None:
        self._learner, self._run, self._signals = learner, run, signals
        self._path, self._rescue = path, rescue
        self._ranks = learner.engine.ranks
        self._period = learner.settings.checkpoint_steps
        self._written = self._moment(is_over(learner.stepper, run))

    def _moment(self, finished: bool) -> tuple[int, int, bool]:
        return self._run.steps, self._learner.stepper.epochs, finished

    def _write(self, finished: bool) -> None:
        self._written = self._moment(finished)
        if self._path or self._ranks:
            facts, arrays = self._run.capture()
        if self._path:
            facts |= {"finished": finished, "data": fingerprints(self._learner.feeds())}
            with _while_running():
                self._learner.save_state(self._path, state.State(facts, arrays))
            self._learner.last_checkpoint = self._path

    def step_ended(self, tally: MetricAccumulator) -> None:
        if self._period and self._run.steps % self._period == 0:
            self._write(finished=False)

    def epoch_ended(self, record: Record) -> None:
        self._write(is_over(self._learner.stepper, self._run))

    def epochs_ended(self) -> None:
        if self._written != self._moment(finished=True):  # A listener stopped the run.
            self._write(finished=True)

    def paused(self) -> None:
        signalled = bool(self._signals.pending)
        if self._ranks.any(signalled) if self._ranks else signalled:
            self._signals.pending = self._signals.pending or signal.SIGINT
            self._path = self._path or (self._rescue and self._rescue())
            self._write(is_over(self._learner.stepper, self._run))
            if self._path:
                note(f"saved {self._path}, after step {self._run.steps:,}")
            self._signals.deliver()
