"""The arguments that name a model, which most commands share."""

import argparse
from pathlib import Path

from nntrain.api.model import Model


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="an INI file, a model file or a run's folder"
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


def read_model(options: argparse.Namespace) -> Model:
    return Model(options.model, profile=options.profile, overrides=options.set)


def open_model(options: argparse.Namespace, model: Model | None = None) -> Model:
    """The model that the arguments name, compiled and with its weights."""
    model = model or read_model(options)
    if not model._compiled:
        model.compile()
    if options.load:
        model.load(options.load)
    return model


def untrained(model: Model) -> str | None:
    """What to tell a user whose model has never been trained."""
    network = model._engine.network
    if model._trained or not network.trace.weights:
        return None
    saved = network.settings.save_path
    source = saved if saved and saved.exists() else "WEIGHTS"
    return f"the weights are untrained; name a run's folder or a model file, or add --load {source}"
