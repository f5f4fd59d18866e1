"""A TFLite operator as the table of operators reads it, and the name of its layer."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from nntrain.graph import Shape
from nntrain.interop.exporting.operators import SCALING
from nntrain.interop.importing import Const, Operand
from nntrain.interop.importing.node import ForeignNode
from nntrain.interop.importing.tensors import Levels
from nntrain.interop.tflite.schema import ABSENT, Flat, tfl

_SHAPE_INPUTS = {"RESHAPE": 1, "TRANSPOSE_CONV": 0}
"""The inputs that only repeat the output's shape. Some files compute them at run time."""

_OPERATIONS = {
    "CONV_2D": ("Conv2D|conv1d|Conv1D|convolution", -1),
    "DEPTHWISE_CONV_2D": ("depthwise", 0),
    "TRANSPOSE_CONV": ("conv2d_transpose", -1),
    "FULLY_CONNECTED": ("MatMul", 0),
}
"""TensorFlow's name for each operator with weights, and which match of it names the layer."""

_OUR_NAME = re.compile(r"(.+)/(?:convolve|convolve_transposed|dense)_\d+/[12](?:/filters)?")


class TfliteNode(ForeignNode):
    """The operator at `index`. `tensors` holds the results of the operators before it."""

    def __init__(
        self, flat: Flat, index: int, tensors: Mapping[int, Operand], levels: Levels | None = None
    ) -> None:
        """`levels` are those of its weights, which are its second input."""
        self.flat, self.operator = flat, flat.operators[index]
        required = required_inputs(flat, self.operator)

        def read(position: int, number: int) -> Operand | None:
            if (data := flat.data(number)) is None:
                return tensors[number] if number in required else None
            # Converters merge equal constants, so each use has its own key and trains separately.
            trains = data.dtype == np.float32 and SCALING not in flat.name(number)
            return Const(
                data,
                (index, position) if trains else None,
                levels=levels if position == 1 else None,
            )

        inputs = [read(*each) for each in enumerate(self.operator.inputs)]
        options = self.operator.builtinOptions
        attributes = vars(options) if options else {}
        super().__init__(flat.kind(self.operator), inputs, self.operator.outputs, attributes)

    def original_shape(self, index: int) -> Shape:
        """Return an input's shape in the file, which a new `input_shape` does not change."""
        return self.flat.shape(self.operator.inputs[index])

    def output_shape(self) -> list[int]:
        """Return the shape that a RESHAPE or a TRANSPOSE_CONV asks for."""
        index = _SHAPE_INPUTS[self.kind]
        if index < len(self.inputs) and isinstance(self.inputs[index], Const):
            return self.integers(index)
        return list(self.flat.shape(self.operator.outputs[0]))

    def pair(self, pattern: str) -> list[int]:
        """Return an attribute's values for height and width, as of `strideH` and `strideW`."""
        return [self.get(pattern.format(side), 1) for side in "HW"]

    @property
    def padding(self) -> str:
        return "valid" if self.get("padding") == tfl.Padding.VALID else "same"


def required_inputs(flat: Flat, operator: Any) -> set[int]:
    """Return the tensors whose values are needed to import an operator."""
    shape_input = _SHAPE_INPUTS.get(flat.kind(operator))
    return {x for index, x in enumerate(operator.inputs) if index != shape_input} - {ABSENT}


def layer_name(flat: Flat, operator: Any) -> str:
    """Return the name that the layer had in Keras or in an INI file, if the tensors' names tell it.

    A converter names a tensor `model/layer/Operation`, and joins with `;` the names of all the
    tensors that it fused or found equal.
    """
    kind, output = flat.kind(operator), flat.name(operator.outputs[0])
    operation, position = _OPERATIONS.get(kind, (r"[^/;]+", -1))
    weights = operator.inputs[1:2] if kind in _OPERATIONS else []
    for name in (*map(flat.name, weights), output):
        if own := _OUR_NAME.fullmatch(name):
            return own[1]
        if found := re.findall(rf"([^/;]+)/(?:{operation})\d*(?:;|$)", name):
            return str(found[position])
    return output.partition(";")[0] or kind
