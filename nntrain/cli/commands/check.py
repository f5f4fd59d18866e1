"""Report all that is wrong with a model and its data, without training.

nntrain check model.ini
nntrain check model.ini --load weights.bin
"""

import argparse

from nntrain.api.checking import check_model
from nntrain.cli.options import add_model_arguments, read_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> None:
    network = check_model(read_model(options), options.load)
    parameters = sum(info.value.spec.size for info in network.trace.weights.values())
    print(
        f"{options.model}: no problems; {len(network.layers):,} layers, {parameters:,} parameters"
    )
