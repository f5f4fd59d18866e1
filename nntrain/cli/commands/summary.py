"""Show a model's layers, sizes and memory need.

nntrain summary models/digits.ini --level layer
"""

import argparse
import json

from nntrain import report
from nntrain.cli.options import add_model_arguments, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--level", choices=["model", "layer", "tensor"], default="model", help="how much to show"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    print(
        json.dumps(report.summarize(model._engine))
        if options.json
        else model.summary(options.level)
    )
