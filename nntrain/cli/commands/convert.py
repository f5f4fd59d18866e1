"""Write a model in another format, which the extension picks.

nntrain convert runs/digits-1 digits.bin
nntrain convert model.ini model.safetensors --load weights.bin
"""

import argparse
from pathlib import Path

from nntrain import formats
from nntrain.cli.options import add_model_arguments, open_model, untrained
from nntrain.errors import note, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="the file to write")
    parser.add_argument(
        "--format", metavar="NAME", help="in place of the extension, such as ini_with_bin"
    )


def run(options: argparse.Namespace) -> None:
    kind = formats.format_of(options.output, options.format)
    model = open_model(options)
    if kind != "ini" and (message := untrained(model)):
        warn(message)
    model.save(options.output, kind)
    note(f"saved {options.output}")
