"""Measure a model on its test set, or else its validation set, or else its training set.

nntrain eval runs/digits-1
nntrain eval model.ini --load weights.bin --set test_set.path=other.dat
"""

import argparse

from nntrain.api.model import learner_of
from nntrain.cli import progress
from nntrain.cli.options import add_model_arguments, open_model, untrained
from nntrain.errors import note, warn
from nntrain.network import ROLES
from nntrain.report.findings import Findings
from nntrain.report.tables import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    if message := untrained(model):
        warn(message)
    learner = learner_of(model)
    role = learner.evaluation_role()
    findings = Findings(learner.evaluation_feeds()[role], amounts=False)
    figures, classes = learner.evaluate(findings.watch), findings.class_figures()
    note(f"measured on {ROLES[role]}")
    progress.show(figures, options.json, {"classes": classes} if classes else None)
    if classes and not options.json:
        print(f"\n{as_text(findings.class_tables())}")
