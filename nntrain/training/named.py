"""Weights and gradients that a caller hands in by name."""

from collections.abc import Mapping

import numpy as np

from nntrain.data.ports import to_array
from nntrain.errors import DataError, suggest
from nntrain.graph import Array, Spec


def checked_arrays(given: object, specs: Mapping[str, Spec], noun: str) -> dict[str, Array]:
    """All of them are checked before any is used, so that a failure changes nothing."""
    if not isinstance(given, Mapping):
        raise DataError(f"expected a dict from names to {noun}s, got {given!r:.60}")
    arrays = {}
    for typed, values in given.items():
        if (name := str(typed).lower()) not in specs:
            raise DataError(f"the model has no {noun} {typed!r}; {suggest(name, specs, 'it has')}")
        array, shape = to_array(values, f"the {noun} {name!r}"), specs[name].shape
        if np.squeeze(array).shape != tuple(size for size in shape if size != 1):
            raise DataError(f"the {noun} {name!r} needs the shape {shape}, got {array.shape}")
        if not (np.abs(array) <= np.finfo(np.float32).max).all():
            raise DataError(f"the {noun} {name!r} holds values that are not finite; replace them")
        arrays[name] = array.reshape(shape)
    return arrays
