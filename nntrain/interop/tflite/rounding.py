"""Rounding fine-tuned weights to int8 without losing what they learned.

The weights of an int8 original start on the levels of int8. A short training moves most of them by
less than half a level, so rounding each to the nearest would bring the original back. Error
diffusion avoids that: each rounding error is carried to the next weight of the same output.
"""

import numpy as np

from nntrain.graph import Array
from nntrain.interop.tflite.schema import Flat

_OUTPUT_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}


def round_weights(flat: Flat) -> None:
    """Put the weights, still as float32, on the levels that the quantizer will choose."""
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
