"""Search for good settings; rank the trials, and write the best INI file.

VALUES is a list, such as 32,64,128 (or '3,3|5,5' where values hold commas), or a range: LOW..HIGH,
LOW..HIGH:log or LOW..HIGH:STEP. The same command goes on where a sweep was stopped.

  nntrain sweep models/digits.ini --vary hidden.unit=32,64,128 --vary drop.dropout_rate=0,0.2
  nntrain sweep models/digits.ini --vary LearningRateScheduler.learning_rate=1e-4..0.1:log \\
      --trials 30 --prune --workers 2
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nntrain.api.model import learner_of
from nntrain.api.properties import state_of
from nntrain.cli.options import add_model_arguments, open_model, read_model
from nntrain.errors import ConfigError, note, require
from nntrain.report import trials
from nntrain.training import Learner
from nntrain.training.repeating import OUTPUT_KEYS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--vary",
        action="append",
        required=True,
        metavar="SECTION.KEY=VALUES",
        help="an entry, and the values to try; may be repeated",
    )
    parser.add_argument(
        "--search",
        choices=["grid", "random", "guided"],
        help="by default grid, unless there is --trials or a range without a step; then guided",
    )
    parser.add_argument(
        "--trials",
        type=int,
        metavar="N",
        help="how many, with those done before; by default the whole grid, or else 20",
    )
    parser.add_argument(
        "--monitor",
        type=str.lower,
        metavar="METRIC",
        help="the score, a key of train --json; by default the model's monitor, or valid_loss",
    )
    parser.add_argument(
        "--prune", action="store_true", help="stop a trial that falls behind the median"
    )
    parser.add_argument(
        "--workers", type=int, default=1, metavar="N", help="trials at a time, each in a process"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FOLDER", help="by default, runs/NAME-sweep-DIGEST"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object for each trial")


def run(options: argparse.Namespace) -> None:
    for name in ("trials", "workers"):
        if (count := vars(options)[name]) is not None and count < 1:
            raise ConfigError(f"--{name} must be at least 1, got {count}")
    optuna = require("optuna", "sweep", "a sweep")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    from nntrain.training.sweep.sweep import Sweep, SweepOptions

    keys = ("vary", "search", "trials", "monitor", "prune", "workers", "output")
    asked = SweepOptions(options.model.stem, **{key: vars(options)[key] for key in keys})
    Sweep(partial(_open_trial, options), asked).run(_Display(options.json))


def _open_trial(options: argparse.Namespace, settings: Sequence[str], test_set: bool) -> Learner:
    """Open the model with a trial's settings, and without the keys that make it write files."""
    options = argparse.Namespace(**vars(options) | {"set": [*options.set, *settings]})
    model = read_model(options)
    model.set_property(**dict.fromkeys(OUTPUT_KEYS))
    if not test_set:
        state_of(model).parts.datasets.pop("test", None)
    return learner_of(open_model(options, model))


class _Display(NamedTuple):
    as_json: bool

    def trial_ended(self, result: Mapping[str, Any], count: int, monitor: str) -> None:
        note(f"trial {result['trial']}/{count}  {trials.line(result, monitor)}")

    def ranking(self, results: Sequence[Mapping[str, Any]], monitor: str) -> None:
        table = trials.table(results, monitor)
        print("\n".join(map(json.dumps, results)) if self.as_json else table.text(), flush=True)
