"""What we store as metadata in another runtime's file: class names, and input preprocessing."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nntrain.data import Preprocessing
from nntrain.data.preprocessing import Coding
from nntrain.data.scaling import Scaling
from nntrain.graph import Array, Shape

PREPROCESSING_KEY = "nntrain.preprocessing"
"""The key for the preprocessing that the file leaves to its caller. `predict` applies it too."""


def classes_key(index: int, output: str) -> str:
    """The key under which an output's class names are stored, as a JSON list."""
    return f"classes:{output}" if index else "classes"


def classes(text: str | None, shape: Shape) -> tuple[str, ...] | None:
    """Parse an output's class names. Return None if another tool put something else there."""
    try:
        names = json.loads(text or "null")
    except (ValueError, RecursionError):
        return None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        return None
    return tuple(names) if len(names) in (*shape[1:-1], max(2, shape[-1])) else None


def pixel_scaling(preprocessing: Preprocessing | None) -> Scaling | None:
    """The scaling of pictures, which is not added to a file that is written back.

    The app that loads the original already scales its pictures, and will go on doing so.
    """
    if preprocessing and preprocessing.decoder and preprocessing.decoder.kind == "images":
        return preprocessing.input_coding(0).scaling
    return None


def formula(pixels: Scaling) -> str:
    mean, deviation = (
        ", ".join(f"{number:.6g}" for number in x.flat) for x in (pixels.mean, pixels.deviation)
    )
    return f"(pixel - ({mean})) / ({deviation})"


def scaled_by_caller(raw: Sequence[Array], outside: Scaling | None) -> list[Array]:
    """Scale raw samples as the file's caller does before it passes them in."""
    if not outside:
        return list(raw)
    return [((x - outside.mean) / outside.deviation).astype(np.float32) for x in raw]


def describe(
    preprocessing: Preprocessing,
    outputs: Sequence[str],
    positions: Sequence[int],
    *,
    takes_raw: bool,
) -> Mapping[str, str]:
    """The metadata of a file whose outputs have these names and these positions."""
    entries = {
        classes_key(position, output): json.dumps(names)
        for index, (position, output) in enumerate(zip(positions, outputs))
        if (names := preprocessing.classes(index))
    }
    if preprocessing.decoder:
        scaling = pixel_scaling(preprocessing)
        if scaling and takes_raw:  # Without a stated scaling, pixels would be scaled to [0, 1].
            scaling = Scaling(np.zeros_like(scaling.mean), np.ones_like(scaling.deviation))
        outside = replace(preprocessing, input_codings=(Coding(scaling),), label_codings=())
        entries[PREPROCESSING_KEY] = outside.to_json()
    return entries
