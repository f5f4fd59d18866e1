"""Suggest a learning rate, and plot the loss against the rate.

The model trains briefly while its learning rate rises, and is not saved.

  nntrain find-rate models/digits.ini
  nntrain find-rate models/digits.ini --lowest 1e-4 --highest 1 --output rates.png
"""

import argparse
import json
import math
from functools import partial
from pathlib import Path

import numpy as np

from nntrain.api.model import learner_of
from nntrain.cli.options import add_model_arguments, open_model, read_model
from nntrain.errors import ConfigError, TrainingError, note, warn
from nntrain.report import plots
from nntrain.training.rate_search import range_test
from nntrain.training.repeating import OUTPUT_KEYS

_FEWEST_UPDATES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    for name, kind, default, metavar, meaning in (
        ("--lowest", float, 1e-6, "RATE", "the first rate"),
        ("--highest", float, 10, "RATE", "the last rate"),
        ("--updates", int, 150, "N", "how many rates to try"),
        ("--output", Path, Path("rates.svg"), "FILE", "the plot, an .svg or .png file"),
    ):
        text = f"{meaning} (default: %(default)s)"
        parser.add_argument(name, type=kind, default=default, metavar=metavar, help=text)
    parser.add_argument("--json", action="store_true", help="print the rate and the curve as JSON")


def run(options: argparse.Namespace) -> None:
    if not 0 < options.lowest < options.highest < math.inf:
        raise ConfigError("--lowest must be above 0, and --highest a number above that")
    if options.updates < _FEWEST_UPDATES:
        raise ConfigError(f"--updates must be at least {_FEWEST_UPDATES}, got {options.updates}")
    model = read_model(options)
    model.set_property(**dict.fromkeys((*OUTPUT_KEYS, "average_decay")))
    rates = np.geomspace(options.lowest, options.highest, options.updates)
    curve = range_test(learner_of(open_model(options, model)), rates)
    if options.json:
        points = {"rates": curve.rates.tolist(), "losses": curve.losses.tolist()}
        print(json.dumps({"learning_rate": curve.suggestion, **points}))
    elif curve.suggestion:
        print(f"learning_rate = {curve.suggestion:g}")
    plots.save(partial(plots.rate_curve, curve=curve), options.output)
    note(f"saved {options.output}")
    if not curve.suggestion:
        raise TrainingError(
            "the loss did not fall at any rate; try a wider range, more --updates or a larger "
            "batch_size"
        )
    if curve.smoothed.argmin() == len(rates) - 1:
        warn("the loss was still falling at the last rate; raise --highest")
