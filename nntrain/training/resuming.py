"""Resuming a run from its checkpoint."""

from pathlib import Path

from nntrain import formats
from nntrain.errors import ConfigError, FormatError, Origin, located, note
from nntrain.formats import model_file
from nntrain.formats.contents import check_fit
from nntrain.training import state
from nntrain.training.changes import Change, changes, data_changes
from nntrain.training.learner import Learner
from nntrain.training.loop import is_over
from nntrain.training.metrics import MetricAccumulator
from nntrain.training.run import Run, monitored
from nntrain.training.saving import load_weights, parallelism


def resume(learner: Learner, path: Path | None) -> Run | None:
    """Restore a checkpoint's state and return its run, or return None if there is no file yet."""
    path, source = _find(learner, path)
    if not (path and source):
        note(f"there is no checkpoint {f'at {path} ' if path else ''}yet, so the run starts afresh")
        return None
    with located(Origin(str(path))):
        contents = model_file.read(source, Origin(str(path)))
        stored = state.stored_state(contents)
        if not (stored and "run" in stored.facts and contents.description):
            raise FormatError("it is no checkpoint of a run; to train on from it, use --load")
        changed = changes(contents.description, learner.snapshot("ini")[0].description)
        _refuse([change for change in changed if change.is_fatal], path)
        check_fit(contents.weights, learner.network)
        run = _restore_run(learner, contents, stored, path)
        load_weights(learner, contents)
    learner.last_checkpoint, stepper = path, learner.stepper
    if any(change.key.endswith("learning_rate") for change in changed):
        stepper.fixed_rate = None  # The new rate replaces one that a session had set.
    threads, ranks = stored.facts.get("threads"), stored.facts.get("ranks")
    if {"threads": threads, "ranks": ranks} != parallelism(learner):
        note(
            f"the run had {ranks} process(es) of {threads} thread(s); with other numbers, it goes "
            "on to the same result only to rounding"
        )
    if any(change[:2] == ("Model", "backend") for change in changed):
        note("on another back end, the run goes on to the same result only to rounding")
    if changed:
        note(f"changed since the checkpoint: {'; '.join(map(str, changed))}")
    if is_over(stepper, run):
        note(f"the run in {path} ended with epoch {stepper.epochs}; there is no more to train")
    else:
        step = f", after its step {run.position.batches:,}" if run.position else ""
        note(f"resuming from {path}: epoch {stepper.epochs + 1}{step}")
    return run


def _find(learner: Learner, path: Path | None) -> tuple[Path | None, Path | bytes | None]:
    """Return the path and what to read. The first rank sends the file's content to the others."""
    found = path if learner.engine.leads and path and path.exists() else None
    if not (ranks := learner.engine.ranks):
        return path, found
    try:
        return ranks.first((path, found and found.read_bytes()))
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror}", Origin(str(path))) from None


def _restore_run(
    learner: Learner, contents: formats.Contents, stored: state.State, path: Path
) -> Run:
    """If the run does not fit the learner's data and settings, raise and change nothing."""
    before, learner.data.learned = learner.data.learned, contents.preprocessing
    try:
        feeds, network = learner.feeds(), learner.network
        with state.reading():
            changed = data_changes(stored.facts["data"], feeds)
        _refuse(changed, path)
        run = Run(monitored(network, feeds))
        run.restore(
            stored, MetricAccumulator(network, feeds["train"].learned, learner.engine.ranks)
        )
        if run.position and run.metrics:
            batches, left = divmod(run.metrics.samples, network.settings.batch_size)
            if left and run.metrics.samples != feeds["train"].count:
                raise ConfigError(
                    f"the run stopped {run.metrics.samples:,} samples into an epoch, which is no "
                    "whole number of the new batches; keep batch_size until that epoch has ended"
                )
            run.position.batches = batches + bool(left)
    except BaseException:
        learner.data.learned = before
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
