"""Show a model's layers, sizes and memory need, without training or allocating it.

The level `block` folds each block to a line; `layer` adds every property and where it was set;
`tensor` adds every weight.

  nntrain summary models/digits.ini
  nntrain summary runs/digits-1 --level tensor
"""

import argparse
import json

from nntrain.api.properties import state_of
from nntrain.cli.options import add_model_arguments, open_model, read_model
from nntrain.errors import DataError, warn
from nntrain.report.summary import LEVELS
from nntrain.report.tables import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--level", choices=LEVELS, default="model", help="how much to show")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    model = open_model(options) if options.load else read_model(options)
    summary = state_of(model).summary(options.level)
    faulty = summary.problem and not isinstance(summary.problem, DataError)
    if not options.json:
        print(as_text(summary.blocks()), flush=True)  # The shapes up to a fault help to find it.
    elif not faulty:
        print(json.dumps(summary.stats))
    if summary.problem:
        if faulty:
            raise summary.problem
        warn(f"the sizes that are auto need the data: {summary.problem}")
