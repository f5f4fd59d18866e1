"""A TFLite file in the makers' runtime, seen with a model's axes and in real numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nntrain.errors import require
from nntrain.graph import Array, Shape
from nntrain.interop.exporting.feeding import batches, fitted


def to_file(x: Array, shape: Sequence[int]) -> Array:
    """A batch of the model's arrays in a file's shape, where images are channels-last."""
    return fitted(x, (0, 2, 3, 1), shape)


class Runtime:
    """`shapes` are those of a sample of the model's outputs."""

    def __init__(self, content: bytes, shapes: Sequence[Shape]) -> None:
        module = require("ai_edge_litert.interpreter", "tflite", "running a TFLite file")
        self._interpreter, self._shapes = module.Interpreter(model_content=content), shapes
        self._interpreter.allocate_tensors()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        results = map(self._run, batches(inputs, self._inputs[0]["shape"][0]))
        return [np.concatenate(parts)[: len(inputs[0])] for parts in zip(*results)]

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        for x, info in zip(inputs, self._inputs):
            self._interpreter.set_tensor(info["index"], _stored(to_file(x, info["shape"]), info))
        self._interpreter.invoke()
        outputs = (_real(self._interpreter.get_tensor(y["index"]), y) for y in self._outputs)
        return [fitted(y, (0, 3, 1, 2), (len(y), *n)) for y, n in zip(outputs, self._shapes)]


def _stored(x: Array, info: dict[str, Any]) -> Array:
    scale, zero = info["quantization"]
    if scale:
        limits = np.iinfo(info["dtype"])
        x = np.clip(np.rint(x / scale) + zero, limits.min, limits.max)
    return x.astype(info["dtype"])


def _real(y: Array, info: dict[str, Any]) -> Array:
    scale, zero = info["quantization"]
    return (y.astype(np.float32) - zero) * scale if scale else y
