"""List the types of layers, optimizers, schedulers and data, or show one's keys.

nntrain describe
nntrain describe conv2d
nntrain describe model
"""

import argparse

from nntrain.cli.options import add_plugin_argument, load_plugins
from nntrain.report import reference


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("type", nargs="?", metavar="TYPE", help="a type, 'model' or 'backbone'")
    add_plugin_argument(parser)


def run(options: argparse.Namespace) -> None:
    load_plugins(options)
    print(reference.describe(options.type) if options.type else reference.index())
