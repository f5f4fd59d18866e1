"""Draw a model's graph, memory plan or learning rate, or the curves of runs.

nntrain plot graph models/digits.ini
nntrain plot memory models/digits.ini --output memory.png
nntrain plot schedule models/digits.ini
nntrain plot curves runs/digits-1 runs/digits-2
"""

import argparse
from functools import partial
from pathlib import Path

from nntrain.api.model import learner_of
from nntrain.cli.options import add_model_arguments, open_model
from nntrain.errors import ConfigError, DataError, note
from nntrain.report import plots
from nntrain.report.log import read_metrics
from nntrain.training.loop import updates_per_epoch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    for name, draw in _KINDS.items():
        kind = kinds.add_parser(name, help=draw.__doc__, description=draw.__doc__)
        if draw is _curves:
            kind.add_argument(
                "runs",
                type=Path,
                nargs="+",
                metavar="RUN",
                help="a run's folder, or a file with the lines of train --json",
            )
        else:
            add_model_arguments(kind)
        if draw is _schedule:
            kind.add_argument(
                "--updates", type=int, metavar="N", help="how many; by default, those of a run"
            )
        kind.add_argument(
            "--output",
            type=Path,
            default=Path(f"{name}.svg"),
            metavar="FILE",
            help="an .svg or .png file (default: %(default)s)",
        )


def run(options: argparse.Namespace) -> None:
    plots.save(_KINDS[options.kind](options), options.output)
    note(f"saved {options.output}")


def _graph(options: argparse.Namespace) -> plots.Drawing:
    """The layers, with their connections and shapes."""
    return partial(plots.graph, network=learner_of(open_model(options)).network)


def _memory(options: argparse.Namespace) -> plots.Drawing:
    """What the arena holds during one step."""
    learner = learner_of(open_model(options))
    program = learner.engine.program(learner.engine.step_mode)
    return partial(plots.memory, program=program, parts=learner.memory())


def _schedule(options: argparse.Namespace) -> plots.Drawing:
    """The learning rate of each update, without training."""
    learner = learner_of(open_model(options))
    network, settings = learner.network, learner.settings
    if not network.scheduler:
        message = "the model has no learning rate; add an [Optimizer] section"
        raise ConfigError(message, network.description.model.origin)
    updates, per_epoch = options.updates, None
    if updates is None:
        try:
            train = learner.feeds().get("train")
            per_epoch = updates_per_epoch(settings, train) if train else None
        except DataError as error:
            raise DataError(f"{error}\nto plot without the data, add --updates N") from None
        if per_epoch is None:
            raise DataError("no training set tells how long a run is; add --updates N")
        updates = per_epoch * settings.epochs
    if updates < 1:
        raise ConfigError("there is no update to plot; add --updates N, with N at least 1")
    rate = network.scheduler.spanning(updates).rate
    return partial(plots.schedule, rate=rate, updates=updates, per_epoch=per_epoch)


def _curves(options: argparse.Namespace) -> plots.Drawing:
    """The loss and the metrics of each epoch, for one run or several."""
    return partial(plots.curves, runs={str(path): read_metrics(path) for path in options.runs})


_KINDS = {"graph": _graph, "memory": _memory, "schedule": _schedule, "curves": _curves}
