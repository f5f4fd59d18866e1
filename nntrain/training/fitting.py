"""A learner's run, from the checks before its first step to the test after its last."""

from collections.abc import Callable, Sequence
from pathlib import Path

from nntrain import formats
from nntrain.errors import DataError, Problems
from nntrain.training.checkpoints import Checkpointer, WeightSaver, check_replaceable
from nntrain.training.engine import Mode
from nntrain.training.hints import NativeHint
from nntrain.training.history import History
from nntrain.training.learner import Learner
from nntrain.training.loop import Listener, Loop, evaluate, fingerprints, plan_schedule
from nntrain.training.run import Run, monitored
from nntrain.training.signals import DeferredSignals


def check_ready(learner: Learner) -> None:
    """Raise every error that would keep a run from starting."""
    engine = learner.engine
    with Problems() as problems:
        if not learner.data.has("train"):
            message = (
                "the model has no training data; add a [train_set] section, or call set_dataset"
            )
            problems.add(DataError(message, learner.network.description.model.origin))
        for path in learner.settings.written_paths if engine.leads else ():
            with problems.gather():
                formats.check_writable(path)
        engine.program(Mode.TRAIN)
        engine.check_room()
        learner.stepper.update.require_optimizer()
    monitored(learner.network, learner.feeds())
    plan_schedule(learner.stepper, learner.feeds())
    if engine.ranks:
        seen = engine.ranks.gather(fingerprints(learner.feeds()))
        if odd := [rank for rank, each in enumerate(seen) if each != seen[0]]:
            raise DataError(f"rank {odd[0]} has other data than rank 0; give each the whole set")


def fit(
    learner: Learner,
    listeners: Sequence[Listener] = (),
    *,
    resumed: Run | None = None,
    checkpoint: Path | None = None,
    rescue: Callable[[], Path] | None = None,
) -> History:
    """Train, validate and test. The caller holds the locks on the files that this writes.

    Without a `checkpoint`, a run that is interrupted saves one at the path that `rescue` returns.
    """
    stepper, settings = learner.stepper, learner.settings
    if checkpoint and checkpoint != learner.last_checkpoint:
        check_replaceable(checkpoint)
    _, feeds, learner.data.learned = learner.data.prepare()
    if "test" in feeds:
        feeds["test"].verify()  # A broken file should not show only after the training.
    if not (resumed or settings.continue_train):
        stepper.restart()
    if settings.accumulate_gradients:
        stepper.discard()
    plan_schedule(stepper, feeds)
    learner.trained |= stepper.epochs < settings.epochs
    run = resumed or Run(monitored(learner.network, feeds))
    with DeferredSignals() as signals:
        savers = WeightSaver(learner, run), Checkpointer(learner, run, signals, checkpoint, rescue)
        history = Loop(
            stepper, feeds, run, [*savers, NativeHint(learner.network), *listeners]
        ).fit()
    if "test" in feeds:
        history.test = evaluate(learner.engine, feeds["test"], "test_")
    for listener in listeners:
        listener.run_ended(history)
    return history
