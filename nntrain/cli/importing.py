"""The options for a model that comes from another runtime's file."""

import argparse
from pathlib import Path

from nntrain.api.importing import import_model
from nntrain.api.model import Model
from nntrain.errors import ConfigError, Origin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for an .onnx, .tflite, .ms or .bolt model").add_argument
    add("--loss", metavar="NAME", help="such as mse, or cross for logits and probabilities alike")
    add("--batch-size", type=int, metavar="N", help="samples in one step")
    add(
        "--input-shape",
        action="append",
        metavar="[INPUT=]C:H:W",
        help="a new shape for every input, or for the named one; may be repeated",
    )
    add("--output-layer", metavar="LAYER", help="a dense or convolutional layer to start anew")
    add("--output-size", type=int, metavar="N", help="the outputs of that layer, or of the last")
    add(
        "--freeze",
        action="append",
        metavar="PATTERN",
        help="keep the weights of these layers, such as 'conv*'; may be repeated",
    )
    add("--fp16", action="store_true", default=None, help="train in half precision")
    add(
        "--template",
        type=Path,
        metavar="FILE",
        help="the original to write the weights into, if MODEL is no longer that file",
    )


def read_model(options: argparse.Namespace) -> Model:
    keys = ("loss", "batch_size", "input_shape", "output_layer", "output_size", "freeze", "fp16")
    asked = {key: value for key in keys if (value := vars(options)[key]) is not None}
    if not asked:
        return Model(options.model, profile=options.profile, overrides=options.set)
    if options.profile:
        raise ConfigError("only an INI file has profiles; leave it out", Origin("--profile"))
    if "input_shape" in asked:
        asked["input_shape"] = _input_shapes(asked["input_shape"])
    return import_model(options.model, overrides=options.set, **asked)


def _input_shapes(given: list[str]) -> str | dict[str, str]:
    named = {name: shape for name, _, shape in (text.rpartition("=") for text in given)}
    if "" in named and len(given) > 1:
        message = "give one shape for every input, or INPUT=SHAPE for each"
        raise ConfigError(message, Origin("--input-shape"))
    return named.get("", named)
