"""Checks and conversions for what callers pass to the public API."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nntrain.data.ports import to_array
from nntrain.errors import ConfigError, DataError, suggest
from nntrain.graph import Array, Spec

PathLike = str | os.PathLike[str]
Source = PathLike | bytes


def as_path(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if not isinstance(text, str) or not text or "\0" in text:
        raise ConfigError(f"expected the path of a file, got {path!r:.80}")
    return Path(text)


def as_source(source: object) -> Path | bytes:
    return bytes(source) if isinstance(source, bytes | bytearray | memoryview) else as_path(source)


def as_list(given: object) -> list[Any]:
    """Accept one item, several, or None for none. A string is one item."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def checked_arrays(given: object, specs: Mapping[str, Spec], noun: str) -> dict[str, Array]:
    """Check weights or gradients that are given by name, and return them in their true shapes."""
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
