"""The text that we keep in another runtime's file: class names, and how its inputs are made."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nntrain.data import Preprocessing
from nntrain.data.preprocessing import Coding
from nntrain.data.scaling import Scaling
from nntrain.graph import Array, Shape

PREPARATION = "nntrain.preprocessing"
"""The key for the steps that the file leaves to its caller, which `predict` takes again."""


def classes_key(index: int, output: str) -> str:
    """The key for an output's class names, which are a JSON list."""
    return f"classes:{output}" if index else "classes"


def classes(text: str | None, shape: Shape) -> tuple[str, ...] | None:
    """The names for an output of this shape. Another maker may use the key in another way."""
    try:
        names = json.loads(text or "null")
    except (ValueError, RecursionError):
        return None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        return None
    return tuple(names) if len(names) in (*shape[1:-1], max(2, shape[-1])) else None


def pixel_scaling(learned: Preprocessing | None) -> Scaling | None:
    """What stays outside a file that is written back.

    The `scale`, `mean` and `deviation` of pictures tell how the original's caller prepares them.
    It will go on doing so.
    """
    if learned and learned.decoder and learned.decoder.kind == "images":
        return learned.input_coding(0).scaling
    return None


def formula(pixels: Scaling) -> str:
    mean, deviation = (
        ", ".join(f"{number:.6g}" for number in x.flat) for x in (pixels.mean, pixels.deviation)
    )
    return f"(pixel - ({mean})) / ({deviation})"


def as_taken(raw: Sequence[Array], outside: Scaling | None) -> list[Array]:
    """Raw samples, as a file's caller would give them."""
    if not outside:
        return list(raw)
    return [((x - outside.mean) / outside.deviation).astype(np.float32) for x in raw]


def describe(
    learned: Preprocessing, outputs: Sequence[str], places: Sequence[int], *, takes_raw: bool
) -> Mapping[str, str]:
    """The entries for a file that has the model's outputs under these names, at these places."""
    entries = {
        classes_key(place, output): json.dumps(names)
        for index, (place, output) in enumerate(zip(places, outputs))
        if (names := learned.classes(index))
    }
    if learned.decoder:
        scaling = pixel_scaling(learned)
        if scaling and takes_raw:  # Said outright, as pictures are otherwise scaled to 0 to 1.
            scaling = Scaling(np.zeros_like(scaling.mean), np.ones_like(scaling.deviation))
        outside = replace(learned, input_codings=(Coding(scaling),), label_codings=())
        entries[PREPARATION] = outside.to_json()
    return entries
