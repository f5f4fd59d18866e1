"""Train a model, and keep the result.

Unless --output, --save, --no-save or save_path says otherwise, the model goes into a new folder,
runs/NAME-N. Ctrl-C and SIGTERM finish the step and save; --resume goes on to the same result.

  nntrain train models/digits.ini --set Model.epochs=5 --save digits.safetensors
  nntrain train models/digits.ini --output digits --resume
  mpiexec -n 4 nntrain train models/digits.ini
"""

import argparse
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nntrain import files, formats
from nntrain.api.model import learner_of
from nntrain.cli import progress, runs
from nntrain.cli.options import add_model_arguments, open_model
from nntrain.errors import ConfigError, Error, Origin, TrainingError, note, warn
from nntrain.files import RUN_MODEL
from nntrain.interop.foreign import FOREIGN
from nntrain.report.tensorboard import tensorboard
from nntrain.runtime.ranks import Ranks, job
from nntrain.training import Learner, Listener
from nntrain.training.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="the run's folder")
    parser.add_argument(
        "--save",
        action="append",
        type=Path,
        default=[],
        metavar="FILE",
        help="write the trained model, in the format of the extension; may be repeated",
    )
    parser.add_argument(
        "--no-save", action="store_true", help="write nothing but a checkpoint that [Model] names"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on from the checkpoint, or start if there is none"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object for each epoch")


def run(options: argparse.Namespace) -> None:
    if not (ranks := job()):
        _run(options, None)
        return
    from nntrain.cli.launch import together

    with together(ranks):
        _run(options, ranks)


def _run(options: argparse.Namespace, ranks: Ranks | None) -> None:
    if options.no_save and (options.save or options.output):
        raise ConfigError("--no-save contradicts --save and --output; leave one out")
    for path in options.save:
        files.format_of(path)
    name = options.model.stem
    if options.resume and (options.model / runs.CHECKPOINT).is_file():
        options.output = options.output or (None if options.no_save else options.model)
        options.model /= runs.CHECKPOINT
    learner = learner_of(open_model(options))
    if options.no_save:
        section = learner.network.description.model
        learner.reconfigure(section.without("save_path", "save_best_path", "tensorboard"))
    learner.engine.join(ranks)
    with _sigterm_as_ctrl_c():
        try:
            if learner.engine.leads:
                _train(learner, options, name)
            else:
                learner.fit(resumed=_get_ready(learner, options, None))
        except KeyboardInterrupt:
            if learner.last_checkpoint:
                note("to go on, give the same command with --resume")
            raise


def _get_ready(
    learner: Learner, options: argparse.Namespace, checkpoint: Path | None
) -> Run | None:
    resumed = None
    if options.resume:
        from nntrain.training.resuming import resume

        resumed = resume(learner, checkpoint)
    learner.get_ready()
    return resumed


def _train(learner: Learner, options: argparse.Namespace, name: str) -> None:
    settings, folder = learner.settings, options.output
    if options.resume and not (folder or settings.checkpoint or options.no_save):
        folder = runs.resumable_folder(name)
    checkpoint = settings.checkpoint or (folder and folder / runs.CHECKPOINT)
    resumed = _get_ready(learner, options, checkpoint)
    for path in options.save:
        format = files.format_of(path)
        files.original_for(path, learner.opened, format, _template(path, options))
        formats.check_writable(path)

    unkept = not (options.save or settings.save_path)
    homeless = not checkpoint and (options.resume or settings.checkpoint_steps)
    if not (folder or options.no_save) and (unkept or homeless):
        folder = runs.new_folder(name)
        checkpoint = checkpoint or folder / runs.CHECKPOINT
    saver = _Saver(learner, options, folder, name)
    rescue = None if options.no_save else lambda: runs.new_folder(name) / runs.CHECKPOINT

    with learner.claims.holding([*saver.paths, *filter(None, [checkpoint])]):
        _check_targets(saver.paths, checkpoint, resumed is not None)
        records = []
        if folder:
            from nntrain.report.record import RunRecord

            records.append(RunRecord(folder, learner))
        with progress.listeners(options.json) as shown, tensorboard(settings.tensorboard) as logs:
            listeners = [saver, *records, *logs, *shown]
            history = learner.fit(listeners, resumed=resumed, checkpoint=checkpoint, rescue=rescue)
        if history.test:
            progress.show(history.test, options.json)
        for path in filter(Path.exists, saver.paths):
            note(f"saved {path}")
        for record in records:
            learner.engine.join(None)  # The other ranks are done.
            record.finish(history)


def _check_targets(weights: list[Path], checkpoint: Path | None, resumed: bool) -> None:
    for path in weights:
        if checkpoint and os.path.realpath(path) == os.path.realpath(checkpoint):
            raise ConfigError("the checkpoint goes there too; choose another", Origin(str(path)))
        if path.exists() and not resumed:
            warn("this run replaces the file that is there", Origin(str(path)))


def _template(path: Path, options: argparse.Namespace) -> Path | None:
    return options.template if files.format_of(path) in FOREIGN else None


class _Saver(Listener):
    """It saves before the test, so that an interruption there costs nothing."""

    def __init__(
        self, learner: Learner, options: argparse.Namespace, folder: Path | None, name: str
    ) -> None:
        self._learner, self._options, self._name = learner, options, name
        self._targets = [*([folder / RUN_MODEL] if folder else []), *options.save]
        by_keys = learner.settings.save_path, learner.settings.save_best_path
        self.paths = [*filter(None, by_keys), *self._targets]
        """All that get the weights."""

    def weights_chosen(self) -> None:
        """A file that cannot be written costs neither the others nor the result."""
        learner, problems = self._learner, []
        for path in self._targets:
            try:
                learner.save(path, template=_template(path, self._options))
            except Error as error:
                problems.append(str(error))
        if problems and len(problems) == len(self._targets) and not learner.last_checkpoint:
            try:
                learner.save(spare := runs.new_folder(self._name) / RUN_MODEL)
                problems.append(f"saved {spare} instead")
            except Error as error:
                problems.append(str(error))
        if problems:
            raise TrainingError("\n".join(problems))


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
