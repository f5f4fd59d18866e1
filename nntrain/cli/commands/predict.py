"""Apply a trained model to new samples.

nntrain predict runs/digits-1 samples.npy --output predictions.npy
"""

import argparse
from pathlib import Path

import numpy as np

from nntrain.cli.options import add_model_arguments, open_model, untrained
from nntrain.errors import StateError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("input", type=Path, metavar="INPUT", help="the samples")
    parser.add_argument("--output", type=Path, metavar="FILE", required=True, help="a .npy file")


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    if message := untrained(model):
        raise StateError(message)
    np.save(options.output, model.predict(np.load(options.input)))
