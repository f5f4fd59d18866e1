"""Running a TFLite file in LiteRT, with the model's axis order and unquantized values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nntrain.errors import require
from nntrain.graph import Array, Shape
from nntrain.interop.exporting.runtimes import run_in_batches, to_shape


def to_file(x: Array, shape: Sequence[int]) -> Array:
    """Bring a batch into the file's shape, in which images are channels-last."""
    return to_shape(x, (0, 2, 3, 1), shape)


class Runtime:
    """Runs a file in LiteRT. `shapes` has the shape of one sample for each output."""

    def __init__(self, content: bytes, shapes: Sequence[Shape]) -> None:
        module = require("ai_edge_litert.interpreter", "tflite", "running a TFLite file")
        self._interpreter, self._shapes = module.Interpreter(model_content=content), shapes
        self._interpreter.allocate_tensors()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return run_in_batches(self._run, inputs, self._inputs[0]["shape"][0])

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        for x, info in zip(inputs, self._inputs):
            self._interpreter.set_tensor(info["index"], _quantize(to_file(x, info["shape"]), info))
        self._interpreter.invoke()
        outputs = (_dequantize(self._interpreter.get_tensor(y["index"]), y) for y in self._outputs)
        return [to_shape(y, (0, 3, 1, 2), (len(y), *n)) for y, n in zip(outputs, self._shapes)]


def _quantize(x: Array, info: dict[str, Any]) -> Array:
    scale, zero = info["quantization"]
    if scale:
        limits = np.iinfo(info["dtype"])
        x = np.clip(np.rint(x / scale) + zero, limits.min, limits.max)
    return x.astype(info["dtype"])


def _dequantize(y: Array, info: dict[str, Any]) -> Array:
    scale, zero = info["quantization"]
    return (y.astype(np.float32) - zero) * scale if scale else y
