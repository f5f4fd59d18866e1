"""Train a model, and keep the result.

Unless --output, --save, --no-save or save_path says otherwise, the model goes into a new folder,
runs/NAME-N. Ctrl-C and SIGTERM finish the step and save; --resume goes on to the same result.

  nntrain train models/digits.ini --set Model.epochs=5 --save digits.safetensors
  nntrain train models/digits.ini --output digits --resume
  nntrain train models/digits.ini --folds 5
  mpiexec -n 4 nntrain train models/digits.ini
"""

import argparse
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nntrain import files
from nntrain.api.model import learner_of
from nntrain.cli import progress
from nntrain.cli.options import add_model_arguments, open_model
from nntrain.errors import ConfigError, note
from nntrain.runtime.ranks import job
from nntrain.training.distributed import together
from nntrain.training.folders import CHECKPOINT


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
    parser.add_argument(
        "--folds",
        type=int,
        metavar="K",
        help="cross-validate, and show each metric's mean and spread",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object for each epoch")


def run(options: argparse.Namespace) -> None:
    ranks = job()
    try:
        with together(ranks):
            _train(options)
    except BaseException:
        if not (ranks and ranks.rank):  # All ranks have failed, and the first one says why.
            raise


def _train(options: argparse.Namespace) -> None:
    if options.no_save and (options.save or options.output):
        raise ConfigError("--no-save contradicts --save and --output; leave one out")
    if options.folds is not None:
        from nntrain.cli.folds import cross_validate

        with _sigterm_as_ctrl_c():
            cross_validate(options)
        return
    for path in options.save:
        files.format_of(path)
    if options.resume and (options.model / CHECKPOINT).is_file():
        options.output = options.output or options.model
        options.model /= CHECKPOINT
    model = open_model(options)
    if options.no_save:
        model.set_property(save_path=None, save_best_path=None, tensorboard=None)
        if options.resume and not model.get_property("checkpoint"):
            note("there is no checkpoint yet, so the run starts afresh")
            options.resume = False
    try:
        with _sigterm_as_ctrl_c(), progress.listeners(options.json) as display:
            model.run(
                callbacks=display,
                resume=options.resume,
                output=not options.no_save and (options.output or True),
                save=options.save,
                template=options.template,
                ranks=True,
            )
    except KeyboardInterrupt:
        if learner_of(model).last_checkpoint:
            note("to go on, give the same command with --resume")
        raise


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
