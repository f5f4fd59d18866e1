"""All that a run does around its epochs: its ranks, folder, checkpoint, saved models and report."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from nntrain import files, formats
from nntrain.api.callbacks import Callback, CallbackCaller
from nntrain.api.history import History
from nntrain.errors import ConfigError, Error, Origin, TrainingError, note, warn
from nntrain.interop.foreign import FOREIGN
from nntrain.report.notebook import NotebookProgress, in_notebook
from nntrain.report.tensorboard import tensorboard
from nntrain.training import Learner, Listener, folders, locks
from nntrain.training.fitting import check_ready, fit
from nntrain.training.run import Run


@dataclass(frozen=True)
class RunOptions:
    """The arguments of `Model.run`, and the model's name, after which a new folder is named."""

    name: str
    callbacks: Sequence[Callback | Listener]
    resume: bool
    output: Path | bool
    save: Sequence[Path]
    template: Path | bytes | None

    def template_for(self, path: Path) -> Path | bytes | None:
        return self.template if files.format_of(path) in FOREIGN else None


class Launch:
    """A run that is ready to start. Making one raises whatever would keep it from starting."""

    def __init__(self, learner: Learner, options: RunOptions) -> None:
        self._learner, self._options = learner, options
        self._folder: Path | None = None
        self._checkpoint: Path | None = None
        self._resumed: Run | None = None
        settings, leads = learner.settings, learner.engine.leads
        if not (settings.checkpoint or options.output):
            if options.resume:
                raise ConfigError("resume needs the checkpoint's path; add checkpoint=...")
            if settings.checkpoint_steps:
                warn("checkpoint_steps has no effect without a path; add checkpoint=...")
        if leads:
            self._use_folder(self._existing_folder())
        if options.resume:
            from nntrain.training.resuming import resume

            self._resumed = resume(learner, self._checkpoint)
        check_ready(learner)
        for path in options.save if leads else ():
            format = files.format_of(path)
            files.original_for(path, learner.opened, format, options.template_for(path))
            formats.check_writable(path)
        if leads and self._needs_new_folder():
            self._use_folder(folders.new_folder(options.name))

    def _existing_folder(self) -> Path | None:
        options = self._options
        if isinstance(options.output, Path):
            return options.output
        searches = options.output and options.resume and not self._learner.settings.checkpoint
        return folders.resumable_folder(options.name) if searches else None

    def _needs_new_folder(self) -> bool:
        """Tell whether the trained model or a checkpoint would otherwise have no place."""
        options, settings = self._options, self._learner.settings
        lacks_model = not (options.save or settings.save_path)
        lacks_checkpoint = not self._checkpoint and (options.resume or settings.checkpoint_steps)
        return bool(options.output and not self._folder and (lacks_model or lacks_checkpoint))

    def _use_folder(self, folder: Path | None) -> None:
        self._folder = folder
        in_folder = folder / folders.CHECKPOINT if folder else None
        self._checkpoint = self._learner.settings.checkpoint or in_folder

    def run(self) -> History:
        learner, options, listeners = self._learner, self._options, self._listeners()
        if not learner.engine.leads:
            return History(**vars(fit(learner, listeners, resumed=self._resumed)))
        targets = [*([self._folder / files.RUN_MODEL] if self._folder else []), *options.save]
        by_keys = filter(None, [learner.settings.save_path, learner.settings.save_best_path])
        results = [*by_keys, *targets] if options.output or targets else []
        with ExitStack() as stack:
            written = [*results, *learner.settings.written_paths, self._checkpoint]
            stack.enter_context(locks.holding(filter(None, written)))
            self._check_results(results)
            logs = stack.enter_context(tensorboard(learner.settings.tensorboard))
            records = []
            if self._folder:
                from nntrain.report.record import RunRecord

                records.append(RunRecord(self._folder, learner, self._resumed is not None))
            history = fit(
                learner,
                [_ModelSaver(learner, options, targets), *records, *logs, *listeners],
                resumed=self._resumed,
                checkpoint=self._checkpoint,
                rescue=self._rescue if options.output else None,
            )
            for path in filter(Path.exists, results):
                note(f"saved {path}")
            for record in records:
                learner.engine.join(None)  # The report evaluates, and the other ranks are done.
                record.finish(history)
        return History(**vars(history))

    def _listeners(self) -> list[Listener]:
        """Callbacks run on every rank. Listeners, which show progress, run only on the first."""
        given, engine = self._options.callbacks, self._learner.engine
        listeners = [each for each in given if isinstance(each, Listener) and engine.leads]
        if not listeners and engine.leads and in_notebook():
            listeners.append(NotebookProgress())
        callbacks = [each for each in given if isinstance(each, Callback)]
        if engine.ranks.any(bool(callbacks)) if engine.ranks else callbacks:
            step = self._resumed.position.batches if self._resumed and self._resumed.position else 0
            preprocessing = self._learner.preprocessing
            listeners.append(CallbackCaller(callbacks, preprocessing, step, engine.ranks))
        return listeners

    def _rescue(self) -> Path:
        return folders.new_folder(self._options.name) / folders.CHECKPOINT

    def _check_results(self, paths: Sequence[Path]) -> None:
        for path in paths:
            origin = Origin(str(path))
            if self._checkpoint and os.path.realpath(path) == os.path.realpath(self._checkpoint):
                raise ConfigError("the checkpoint goes there too; choose another", origin)
            if path.exists() and not self._resumed:
                warn("this run replaces the file that is there", origin)


class _ModelSaver(Listener):
    """Saves the trained model before the test, so that interrupting the test loses nothing."""

    def __init__(self, learner: Learner, options: RunOptions, paths: Sequence[Path]) -> None:
        self._learner, self._options, self._paths = learner, options, paths

    def weights_chosen(self) -> None:
        """Try every path. If all fail and there is no checkpoint, fall back on a new folder."""
        learner, options, problems = self._learner, self._options, []
        for path in self._paths:
            try:
                learner.save(path, template=options.template_for(path))
            except Error as error:
                problems.append(str(error))
        if not problems:
            return
        if options.output and len(problems) == len(self._paths) and not learner.last_checkpoint:
            try:
                learner.save(spare := folders.new_folder(options.name) / files.RUN_MODEL)
                problems.append(f"saved {spare} instead")
            except Error as error:
                problems.append(str(error))
        raise TrainingError("\n".join(problems))
