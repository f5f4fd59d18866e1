"""Train neural networks on CPUs from an INI file."""

import importlib
from typing import TYPE_CHECKING

from nntrain.version import VERSION as __version__

if TYPE_CHECKING:
    from nntrain.api.c_source import CReport, export_c
    from nntrain.api.callbacks import Callback, RunState
    from nntrain.api.handles import create_dataset, create_layer, create_optimizer, create_scheduler
    from nntrain.api.history import History
    from nntrain.api.importing import import_model
    from nntrain.api.int8 import Int8Report, export_int8
    from nntrain.api.model import Model
    from nntrain.api.session import Session
    from nntrain.errors import (
        ConfigError,
        DataError,
        Error,
        FormatError,
        Notice,
        StateError,
        TrainingError,
    )

__all__ = [
    "CReport",
    "Callback",
    "ConfigError",
    "DataError",
    "Error",
    "FormatError",
    "History",
    "Int8Report",
    "Model",
    "Notice",
    "RunState",
    "Session",
    "StateError",
    "TrainingError",
    "__version__",
    "create_dataset",
    "create_layer",
    "create_optimizer",
    "create_scheduler",
    "export_c",
    "export_int8",
    "import_model",
]

_MODULES = (
    "errors",
    "api.history",
    "api.c_source",
    "api.callbacks",
    "api.handles",
    "api.importing",
    "api.int8",
    "api.model",
    "api.session",
)


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that the command can catch Ctrl-C while it starts."""
    if name == "sklearn":
        return importlib.import_module("nntrain.sklearn")
    for module in _MODULES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"nntrain.{module}"), name, None):
            globals()[name] = found
            return found
    raise AttributeError(f"module 'nntrain' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
