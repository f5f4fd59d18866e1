"""Going on from a checkpoint."""

from pathlib import Path

from nntrain import formats
from nntrain.errors import ConfigError, FormatError, Origin, located, note
from nntrain.formats import native
from nntrain.formats.contents import check_fit
from nntrain.training import state
from nntrain.training.differences import Change, changes, data_changes
from nntrain.training.learner import Learner
from nntrain.training.loop import is_over
from nntrain.training.metrics import MetricAccumulator
from nntrain.training.run import Run, monitored


def resume(learner: Learner, path: Path | None) -> Run | None:
    """Take over a checkpoint's state, and give the run for `fit`; None if there is none yet."""
    path, source = _located(learner, path)
    if not (path and source):
        note(f"there is no checkpoint {f'at {path} ' if path else ''}yet, so the run starts afresh")
        return None
    with located(Origin(str(path))):
        contents = native.read(source, Origin(str(path)))
        stored = state.stored_state(contents)
        if not (stored and "run" in stored.facts and contents.description):
            raise FormatError("it is no checkpoint of a run; to train on from it, use --load")
        changed = changes(contents.description, learner.snapshot("ini")[0].description)
        _refuse([change for change in changed if change.is_fatal], path)
        check_fit(contents.weights, learner.network)
        run = _run_of(learner, contents, stored, path)
        learner.take_weights(contents)
    learner.last_checkpoint, stepper = path, learner.stepper
    if any(change.key.endswith("learning_rate") for change in changed):
        stepper.fixed_rate = None  # What was typed now comes before what was once set by hand.
    threads, ranks = stored.facts.get("threads"), stored.facts.get("ranks")
    job = learner.engine.ranks
    if (threads, ranks) != (learner.engine.target.threads, job.size if job else 1):
        note(
            f"the run had {ranks} process(es) of {threads} thread(s); with other numbers, it goes "
            "on to the same result only to rounding"
        )
    if changed:
        note(f"changed since the checkpoint: {'; '.join(map(str, changed))}")
    if is_over(stepper, run):
        note(f"the run in {path} ended with epoch {stepper.epochs}; there is no more to train")
    else:
        step = f", after its step {run.position.batches:,}" if run.position else ""
        note(f"resuming from {path}: epoch {stepper.epochs + 1}{step}")
    return run


def _located(learner: Learner, path: Path | None) -> tuple[Path | None, Path | bytes | None]:
    """Only the first rank of a job needs the file: it passes the content on."""
    found = path if learner.engine.leads and path and path.exists() else None
    if not (ranks := learner.engine.ranks):
        return path, found
    try:
        return ranks.first((path, found and found.read_bytes()))
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror}", Origin(str(path))) from None


def _run_of(learner: Learner, contents: formats.Contents, stored: state.State, path: Path) -> Run:
    """Raise, and leave the learner as it was, unless the run fits its data and settings."""
    before, learner.learned = learner.learned, contents.preprocessing
    try:
        feeds, network = learner.feeds(), learner.network
        with state.reading():
            changed = data_changes(stored.facts["data"], feeds)
        _refuse(changed, path)
        run = Run(monitored(network, learner.figures()))
        run.restore(
            stored, MetricAccumulator(network, feeds["train"].learned, learner.engine.ranks)
        )
        if run.position and run.tally:
            batches, left = divmod(run.tally.samples, network.settings.batch_size)
            if left and run.tally.samples != feeds["train"].count:
                raise ConfigError(
                    f"the run stopped {run.tally.samples:,} samples into an epoch, which is no "
                    "whole number of the new batches; keep batch_size until that epoch has ended"
                )
            run.position.batches = batches + bool(left)
    except BaseException:
        learner.learned = before
        raise
    return run


def _refuse(changed: list[Change], path: Path) -> None:
    if changed:
        more = f"; and {len(changed) - 8} more" if changed[8:] else ""
        raise ConfigError(
            f"cannot resume, as the model or its data has changed: "
            f"{'; '.join(map(str, changed[:8]))}{more}. Undo that, or start a new run; "
            f"--load {path} gives it these weights"
        )
