"""Train neural networks on CPUs from an INI file."""

from nntrain.api.callbacks import Callback, RunState
from nntrain.api.handles import create_dataset, create_layer, create_optimizer, create_scheduler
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
from nntrain.training import History
from nntrain.version import VERSION as __version__

__all__ = [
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
    "export_int8",
    "import_model",
]
