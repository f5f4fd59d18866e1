"""The listeners that write weights and checkpoints during a run."""

import json
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nntrain.errors import ConfigError, FormatError, Origin, TrainingError, note, warn
from nntrain.formats import model_file
from nntrain.training import state
from nntrain.training.history import Record
from nntrain.training.learner import Learner
from nntrain.training.loop import Listener, fingerprints, is_over
from nntrain.training.metrics import MetricAccumulator
from nntrain.training.run import Run, costs
from nntrain.training.saving import save_state
from nntrain.training.signals import DeferredSignals

_RECORDS_PER_STEP = 100
"""A checkpoint holds every epoch's record, so one after each epoch would take quadratic time. It
waits until there has been a step for each so many records."""


def check_replaceable(path: Path) -> None:
    """Refuse to overwrite the checkpoint of an unfinished run, and warn about any other file."""
    if not path.exists():
        return
    finished = True
    with suppress(FormatError, LookupError, TypeError, ValueError):
        finished = json.loads(model_file.read_metadata(path)[state.KEY])["finished"]
    if not finished:
        raise ConfigError(
            "it holds a run that has not finished; go on with --resume (resume=True in Python), "
            "or remove the file to start afresh",
            Origin(str(path)),
        )
    warn("this run replaces the file that is there", Origin(str(path)))


@contextmanager
def _while_running() -> Iterator[None]:
    """Report a failed write as a failed run, not as bad input: the path was writable at first."""
    try:
        yield
    except FormatError as error:
        raise TrainingError(
            f"{error.message}. An earlier file is as it was", error.origin
        ) from None


class WeightSaver(Listener):
    """Writes `save_path` and `save_best_path`, as `.bin` files unless they end in .safetensors."""

    def __init__(self, learner: Learner, run: Run) -> None:
        self._learner, self._run = learner, run
        self._best: Record | None = None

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
            # Without a monitor, the best epoch is chosen as in NNTrainer.
            usual = ["valid_accuracy", "valid_loss"] if "valid_loss" in record else ["loss"]
            keys = [settings.monitor] if settings.monitor else usual
            rivals = [self._best, record] if self._best else self._run.history.records
            self._best = min(rivals, key=lambda each: costs(each, keys))
            if self._best is record:
                self._save(settings.save_best_path)


class Checkpointer(Listener):
    """Writes checkpoints. Without a `path` it does so only on a signal, where `rescue` says.

    Every rank has one, because all contribute their metrics, but only the first has a path.
    """

    def __init__(
        self,
        learner: Learner,
        run: Run,
        signals: DeferredSignals,
        path: Path | None,
        rescue: Callable[[], Path] | None,
    ) -> None:
        self._learner, self._run, self._signals = learner, run, signals
        self._path, self._rescue = path, rescue
        self._ranks = learner.engine.ranks
        self._period = learner.settings.checkpoint_steps
        self._written = self._progress(is_over(learner.stepper, run))
        self._epoch_written = -1
        """The number of steps at the last checkpoint that ended an epoch."""

    def _progress(self, finished: bool) -> tuple[int, int, bool]:
        return self._run.steps, self._learner.stepper.epochs, finished

    def _write(self, finished: bool) -> None:
        self._written = self._progress(finished)
        if self._path or self._ranks:
            facts, arrays = self._run.capture()
        if self._path:
            facts |= {"finished": finished, "data": fingerprints(self._learner.feeds())}
            with _while_running():
                save_state(self._learner, self._path, state.State(facts, arrays))
            self._learner.last_checkpoint = self._path

    def step_ended(self, metrics: MetricAccumulator) -> None:
        if self._period and self._run.steps % self._period == 0:
            self._write(finished=False)

    def epoch_ended(self, record: Record) -> None:
        steps, over = (
            self._run.steps - self._epoch_written,
            is_over(self._learner.stepper, self._run),
        )
        if over or steps * _RECORDS_PER_STEP >= len(self._run.history.records):
            self._epoch_written = self._run.steps
            self._write(over)

    def epochs_ended(self) -> None:
        if self._written != self._progress(finished=True):  # A listener stopped the run.
            self._write(finished=True)

    def at_safe_point(self) -> None:
        signalled = bool(self._signals.pending)
        if self._ranks.any(signalled) if self._ranks else signalled:
            self._signals.pending = self._signals.pending or signal.SIGINT
            self._path = self._path or (self._rescue and self._rescue())
            self._write(is_over(self._learner.stepper, self._run))
            if self._path:
                note(f"saved {self._path}, after step {self._run.steps:,}")
            self._signals.deliver()
