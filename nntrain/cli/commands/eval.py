"""Measure a model on its test set, or else its validation set, or else its training set.

nntrain eval runs/digits-1
nntrain eval model.ini --load weights.bin --set test_set.path=other.dat
nntrain eval runs/houses-1 --importance --plots figures
"""

import argparse
from functools import partial
from pathlib import Path

from nntrain.api.model import learner_of
from nntrain.cli import progress
from nntrain.cli.options import add_model_arguments, check_trained, open_model
from nntrain.errors import ConfigError, note
from nntrain.network import ROLES
from nntrain.report import plots
from nntrain.report.error_analysis import Classification, ErrorAnalysis
from nntrain.report.importance import Importance, permutation_importance
from nntrain.report.tables import as_text

_IMPORTANCE_SAMPLES = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--importance",
        action="store_true",
        help="add each column's permutation importance, and for classes the calibration",
    )
    parser.add_argument(
        "--plots", type=Path, metavar="FOLDER", help="with --importance, draw both as SVG files"
    )


def run(options: argparse.Namespace) -> None:
    if options.plots and not options.importance:
        raise ConfigError("--plots draws what --importance finds; add that option")
    model = open_model(options)
    check_trained(model)
    analysis = ErrorAnalysis(learner := learner_of(model), regression=False)
    classes, tables = analysis.class_metrics(), analysis.tables()
    more: dict[str, object] = {"classes": classes} if classes else {}
    if options.importance:
        found = permutation_importance(learner, _IMPORTANCE_SAMPLES)
        more["importance"] = found._asdict() | {"columns": [c._asdict() for c in found.columns]}
        tables += found.table()
        if output := analysis.calibrated():
            more["calibration"] = [each._asdict() for each in output.calibration.bins()]
            tables.append(output.calibration_table())
        if options.plots:
            _draw(options.plots, found, output)
    note(f"measured on {ROLES[analysis.role]}")
    progress.show(analysis.metrics, options.json, more)
    if tables and not options.json:
        print(f"\n{as_text(tables)}")


def _draw(folder: Path, found: Importance, output: Classification | None) -> None:
    drawings = {"importance": partial(plots.importance, found=found)}
    if output:
        drawings["calibration"] = partial(plots.calibration, output=output)
    for name, draw in drawings.items():
        plots.save(draw, path := folder / f"{name}.svg")
        note(f"saved {path}")
