"""Preparing float32 weights, so that rounding them to int8 loses nothing that they learned."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nntrain.graph import Array
from nntrain.interop.tflite.schema import Flat

_OUTPUT_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}

Ranges = Mapping[str, dict[str, Array]]
"""The calibrated `min` and `max` of each tensor, by its name."""

_LARGEST_BIAS = 2**28
"""The most steps that a bias may take up. The rest of int32 is left for the sum of products."""


def make_room_for_bias(flat: Flat, operator: Any, ranges: Ranges) -> None:
    """Raise one weight of each filter that is so near zero that its bias would overflow int32.

    A bias is counted in the input's step times the filter's, and the largest weight sets the
    latter. The change moves the filter's output by about 1e-4 of its bias at most.
    """
    kind, inputs = flat.kind(operator), operator.inputs
    if kind == "TRANSPOSE_CONV":  # Its inputs are the output's shape, the filters, x and the bias.
        inputs = [inputs[2], inputs[1], *inputs[3:]]
    if kind not in (*_OUTPUT_AXES, "TRANSPOSE_CONV") or len(inputs) < 3:
        return
    found, weights, bias = ranges.get(flat.name(inputs[0])), *map(flat.data, inputs[1:])
    if found is None or weights is None or bias is None:
        return
    step = max(found["max"].max(initial=0) - found["min"].min(initial=0), 1e-9) / 255
    least, weights = 127 * np.abs(bias) / (step * _LARGEST_BIAS), weights.copy()
    by_output = np.moveaxis(weights, _OUTPUT_AXES.get(kind, 0), 0)
    largest = np.abs(by_output).reshape(len(bias), -1).max(None if kind == "FULLY_CONNECTED" else 1)
    for output in np.flatnonzero(largest < least):
        by_output[output].flat[0] = least[output]
    if (largest < least).any():
        flat.tensors[inputs[1]].buffer = flat.add_buffer(weights.tobytes())


def round_weights(flat: Flat) -> None:
    """Put the weights, still as float32, on the levels that the quantizer will choose.

    The weights of an int8 original start on those levels. A short training moves most of them by
    less than half a level, so rounding each to the nearest would bring the original back. Error
    diffusion avoids that: each rounding error is carried to the next weight of the same output.
    """
    for operator in flat.operators:
        kind = flat.kind(operator)
        if kind in _OUTPUT_AXES and (weights := flat.data(operator.inputs[1])) is not None:
            by_output = np.moveaxis(weights, _OUTPUT_AXES[kind], 0)
            rows = _diffuse_errors(by_output.reshape(len(by_output), -1), kind == "FULLY_CONNECTED")
            weights = np.moveaxis(rows.reshape(by_output.shape), 0, _OUTPUT_AXES[kind])
            flat.tensors[operator.inputs[1]].buffer = flat.add_buffer(weights.tobytes())


def _diffuse_errors(rows: Array, one_scale: bool) -> Array:
    largest = np.abs(rows).max(None if one_scale else 1, keepdims=True)
    scale = np.where(largest, largest, 1).astype(np.float64) / 127
    levels = np.diff(np.rint(np.cumsum(rows / scale, 1)), axis=1, prepend=0).clip(-127, 127)
    # The largest weight sets the scale, so it must keep its value.
    return np.where(np.abs(rows) == largest, rows, levels * scale).astype(np.float32)
