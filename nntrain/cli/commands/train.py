"""Train a model, and keep the result.

Unless --output, --save, --no-save or save_path says otherwise, the model goes into a new folder,
runs/NAME-N.

  nntrain train models/digits.ini --set Model.epochs=5 --save digits.safetensors
"""

import argparse
import itertools
from contextlib import suppress
from pathlib import Path

from nntrain import formats
from nntrain.cli import progress
from nntrain.cli.options import add_model_arguments, open_model
from nntrain.errors import ConfigError, FormatError, note
from nntrain.formats.files import RUN_MODEL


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
    parser.add_argument("--no-save", action="store_true", help="keep nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each epoch")


def run(options: argparse.Namespace) -> None:
    if options.no_save and (options.save or options.output):
        raise ConfigError("--no-save contradicts --save and --output; leave one out")
    model = open_model(options)
    if options.no_save:
        model._accept(model._section.without("save_path"))
    targets = [*options.save, *([options.output / RUN_MODEL] if options.output else [])]
    for path in targets:
        formats.format_of(path)
    model._get_ready()
    save_path = model._engine.network.settings.save_path
    if not (targets or save_path or options.no_save):
        targets = [new_run_folder(options.model.stem) / RUN_MODEL]
    for path in targets:
        formats.check_writable(path)

    with progress.listeners(options.json) as listeners:
        history = model._fit(listeners)
    for path in targets:
        model.save(path)
    if history.test:
        progress.show(history.test, options.json)
    for path in filter(None, [save_path, *targets]):
        note(f"saved {path}")


def new_run_folder(name: str) -> Path:
    runs = Path("runs")
    numbers = [
        path.name.removeprefix(f"{name}-")
        for path in runs.glob("*")
        if path.name.startswith(f"{name}-")
    ]
    try:
        runs.mkdir(exist_ok=True)
        for number in itertools.count(max(map(int, filter(str.isdecimal, numbers)), default=0) + 1):
            with suppress(FileExistsError):  # Another run was quicker.
                (folder := runs / f"{name}-{number}").mkdir()
                break
    except OSError as error:
        raise FormatError(
            f"cannot make a folder in {runs}: {error.strerror}; use --output"
        ) from None
    return folder
