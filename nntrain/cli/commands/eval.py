"""Measure a model on its test set, or else its validation set, or else its training set.

nntrain eval runs/digits-1
nntrain eval model.ini --load weights.bin --set test_set.path=other.dat
"""

import argparse

from nntrain.api.model import learner_of
from nntrain.cli import progress
from nntrain.cli.options import add_model_arguments, check_trained, open_model
from nntrain.errors import note
from nntrain.network import ROLES
from nntrain.report.error_analysis import ErrorAnalysis
from nntrain.report.tables import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    check_trained(model)
    analysis = ErrorAnalysis(learner_of(model), regression=False)
    classes = analysis.class_metrics()
    note(f"measured on {ROLES[analysis.role]}")
    progress.show(analysis.metrics, options.json, {"classes": classes} if classes else None)
    if classes and not options.json:
        print(f"\n{as_text(analysis.class_tables())}")
