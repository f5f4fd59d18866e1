"""Search for good settings; rank the trials, and write the best INI file.

VALUES is a list, such as 32,64,128 (or '3,3|5,5' where values hold commas), or a range: LOW..HIGH,
LOW..HIGH:log or LOW..HIGH:STEP. The same command goes on where a sweep was stopped.

  nntrain sweep models/digits.ini --vary hidden.unit=32,64,128 --vary drop.dropout_rate=0,0.2
  nntrain sweep models/digits.ini --vary LearningRateScheduler.learning_rate=1e-4..0.1:log \\
      --trials 30 --prune --workers 2
"""

import argparse
from pathlib import Path

from nntrain.cli.options import add_model_arguments
from nntrain.errors import ConfigError, require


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
        metavar="FIGURE",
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
        if (count := getattr(options, name)) is not None and count < 1:
            raise ConfigError(f"--{name} must be at least 1, got {count}")
    optuna = require("optuna", "sweep", "a sweep")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    from nntrain.cli.sweep.sweep import Sweep

    Sweep(options).run()
