"""The arguments that several commands share, above all those that name a model."""

import argparse
from pathlib import Path

from nntrain import files
from nntrain.api.importing import import_model
from nntrain.api.model import Model, learner_of
from nntrain.api.properties import state_of
from nntrain.config import Entry, plugins
from nntrain.config.binding import read_entry
from nntrain.errors import ConfigError, Origin, StateError, located, warn
from nntrain.interop.hub.folder import is_checkpoint


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="an INI file, a model file, a run's or a checkpoint's folder, or hf:OWNER/NAME",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="SECTION.KEY=VALUE",
        help="override an entry, such as Model.epochs=5; may be repeated",
    )
    parser.add_argument("--profile", metavar="NAME", help="apply the INI file's key[NAME] entries")
    parser.add_argument(
        "--load", type=Path, metavar="WEIGHTS", help="take the weights from this file"
    )
    parser.add_argument(
        "--freeze",
        action="append",
        metavar="PATTERN",
        help="keep the weights of these layers, such as 'conv*'; may be repeated",
    )
    add_plugin_argument(parser)
    parser.add_argument(
        "--allow-plugins", action="store_true", help="run the plug-ins that the model's file names"
    )
    _add_import_arguments(parser)


def add_plugin_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="import a .py file or a module that registers types; may be repeated",
    )


TABLE_KEYS = ("encoding", "decimal", "dates", "sheet")
"""The keys of a table that `add_table_arguments` makes options of."""


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", help="a table's encoding, if it is not UTF-8")
    parser.add_argument("--decimal", choices=["point", "comma"], help="a table's decimal mark")
    parser.add_argument(
        "--dates", choices=["day_first", "month_first"], help="the order in dates such as 1/2/2024"
    )
    parser.add_argument("--sheet", metavar="NAME", help="the sheet of an Excel workbook")


def load_plugins(options: argparse.Namespace) -> None:
    origin = Origin("--plugin")
    for text in options.plugin:
        plugins.load(read_entry(plugins.locate, Entry("a plug-in", text, origin)), origin)


def read_model(options: argparse.Namespace) -> Model:
    load_plugins(options)
    with plugins.allowed(options.allow_plugins):
        return _read_or_import(options)


def open_model(options: argparse.Namespace, model: Model | None = None) -> Model:
    """Return the model that the arguments name, compiled and with its weights."""
    model = model or read_model(options)
    learner_of(model)
    if options.load:
        model.load(options.load)
    return model


def check_trained(model: Model, refuse: bool = False) -> None:
    """Warn about a model that has never been trained, or refuse it."""
    learner = learner_of(model)
    if learner.trained or not learner.network.trace.weights:
        return
    saved = learner.settings.save_path
    source = saved if saved and saved.exists() else "WEIGHTS"
    hint = f"name a run's folder or a model file, or add --load {source}"
    if refuse:
        raise StateError(f"the weights are untrained; {hint}")
    warn(f"the weights are untrained; {hint}")


def _add_import_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a checkpoint or another runtime's model").add_argument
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
    add("--fp16", action="store_true", default=None, help="train in half precision")
    add(
        "--template",
        type=Path,
        metavar="FILE",
        help="the original to write the weights into, if MODEL is no longer that file",
    )


def _read_or_import(options: argparse.Namespace) -> Model:
    keys = ("loss", "batch_size", "input_shape", "output_layer", "output_size", "freeze", "fp16")
    asked = {key: value for key in keys if (value := vars(options)[key]) is not None}
    if not asked:
        return Model(options.model, profile=options.profile, overrides=options.set)
    if asked.keys() == {"freeze"} and not (
        is_checkpoint(options.model) or files.is_foreign(options.model)
    ):
        from nntrain.interop.importing import ImportOptions

        model, contents = Model(), files.read_model(options.model, options.profile, options.set)
        with located(Origin("--freeze")):
            contents = files.with_frozen(contents, ImportOptions(**asked).patterns)
        state_of(model).adopt(contents, options.model)
        return model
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
