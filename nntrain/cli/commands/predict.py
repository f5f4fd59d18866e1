"""Apply a trained model to a table, a folder or a file of new samples.

The samples are read as the training data was, and need no labels. The result is CSV: each sample's
file name or cells, the prediction, and each class's probability.

  nntrain predict runs/wine-1 new.csv
  nntrain predict pets.safetensors photos --output pets.csv
"""

import argparse
import io
import sys
from pathlib import Path

from nntrain.api.model import learner_of
from nntrain.cli.options import (
    TABLE_KEYS,
    add_model_arguments,
    add_table_arguments,
    check_trained,
    open_model,
)
from nntrain.errors import note
from nntrain.training.predicting import predict_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="tables, pictures, WAV files, folders of those, .npy, .npz, IDX or raw records",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="a .csv file; .npy or .npz for the raw outputs; or a folder for masks",
    )
    parser.add_argument(
        "--mark-forecasts",
        action="store_const",
        const="true",
        help="add the column is_forecast, which is 1 where the predicted row lies beyond the data",
    )
    add_table_arguments(parser)


def run(options: argparse.Namespace) -> None:
    model, output = open_model(options), options.output
    check_trained(model, refuse=True)
    keys = {key: value for key in (*TABLE_KEYS, "mark_forecasts") if (value := vars(options)[key])}
    if not output and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    count = predict_files(learner_of(model), options.inputs, output or sys.stdout, **keys)
    if output:
        note(f"wrote {count} prediction{'s' * (count != 1)} to {output}")
