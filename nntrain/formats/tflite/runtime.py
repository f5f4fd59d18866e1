"""A TFLite file in the makers' runtime, seen with a model's axes and in real numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nntrain.errors import require
from nntrain.graph import Array, Shape


def to_file(sample: Array, shape: Sequence[int]) -> Array:
    """A batch of the model's arrays in a file's shape, where images are channels-last."""
    return (sample.transpose(0, 2, 3, 1) if sample.ndim == len(shape) == 4 else sample).reshape(
        shape
    )


def from_file(sample: Array, shape: Shape) -> Array:
    return (sample.transpose(0, 3, 1, 2) if sample.ndim == len(shape) == 4 else sample).reshape(
        shape
    )


class Runtime:
    """`shapes` are those of a sample of the model's outputs."""

    def __init__(self, content: bytes, shapes: Sequence[Shape]) -> None:
        module = require("ai_edge_litert.interpreter", "tflite", "running a TFLite file")
        self._interpreter, self._shapes = module.Interpreter(model_content=content), shapes
        self._interpreter.allocate_tensors()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        count, size = len(inputs[0]), self._inputs[0]["shape"][0]
        places = (np.arange(start, start + size) % count for start in range(0, count, size))
        results = [self._run([x[rows] for x in inputs]) for rows in places]
        return [np.concatenate(parts)[:count] for parts in zip(*results)]

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        for x, info in zip(inputs, self._inputs):
            self._interpreter.set_tensor(info["index"], _stored(to_file(x, info["shape"]), info))
        self._interpreter.invoke()
        return [
            from_file(_real(self._interpreter.get_tensor(info["index"]), info), (-1, *shape))
            for info, shape in zip(self._outputs, self._shapes)
        ]


def _stored(x: Array, info: dict[str, Any]) -> Array:
    scale, zero = info["quantization"]
    if scale:
        limits = np.iinfo(info["dtype"])
        x = np.clip(np.rint(x / scale) + zero, limits.min, limits.max)
    return x.astype(info["dtype"])


def _real(y: Array, info: dict[str, Any]) -> Array:
    scale, zero = info["quantization"]
    return (y.astype(np.float32) - zero) * scale if scale else y
