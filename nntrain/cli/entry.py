"""Parses the arguments, runs the command, and turns its outcome into messages and a status."""

import argparse
import importlib
import io
import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from nntrain.cli import commands
from nntrain.errors import Error, Notice, log
from nntrain.runtime.ranks import launched_rank
from nntrain.training.distributed import exit_status
from nntrain.version import VERSION


def _parser(wanted: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nntrain",
        description="Train a neural network that an INI file describes, and put it to use.",
        epilog="Exit status: 0 done, 1 the run failed, 2 the input is at fault, 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"nntrain {VERSION}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    names = [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:
        command = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
        text = command.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    handler, level, shown = _Notes(), log.level, set()

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="always", category=Notice):
            warnings.showwarning = show
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def _standard_output() -> Iterator[None]:
    """Escape what the output's encoding lacks, and raise here if the output cannot be written."""
    if sys.stdout is None:  # It was closed.
        sys.stdout = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            # Python would try again while it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def run(arguments: Sequence[str]) -> int:
    try:
        with _standard_output():
            parser = _parser(arguments[0] if arguments else None)
            options = parser.parse_args(arguments or ["--help"])
            # Under an MPI launcher only `train` is shared; the first rank does any other command.
            if arguments[0] == "train" or not launched_rank():
                with _messages_on_stderr():
                    options.run(options)
    except Error as error:
        return _fail(str(error), exit_status(error))
    except MemoryError:
        return _fail("out of memory; lower batch_size, or set memory_budget in [Model]")
    except BrokenPipeError:  # The reader, such as `head`, has gone.
        return 1
    except OSError as error:
        return _fail(f"{error.filename or 'input or output failed'}: {error.strerror or error}")
    return 0


def _fail(message: str, status: int = 1) -> int:
    with suppress(OSError):  # Standard error may be on the same full disk.
        print(message, file=sys.stderr)
    return status
