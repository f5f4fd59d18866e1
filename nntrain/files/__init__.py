"""Opening and saving a model in any format: our own, NNTrainer's, or another runtime's."""

from nntrain.files.dispatch import (
    RUN_MODEL,
    format_of,
    is_device_state,
    is_foreign,
    merged,
    opening,
    original_for,
    read_foreign,
    read_weights,
    write,
)
from nntrain.files.models import read_imported, read_model, with_frozen
