"""An ONNX node as the table of operators reads it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nntrain.interop.importing import Operand, folding
from nntrain.interop.importing.node import ForeignNode
from nntrain.interop.onnx.file import ParsedNode


class OnnxNode(ForeignNode):
    """`is_integer` says that the first input holds integers, which layers store as floats."""

    def __init__(
        self,
        parsed: ParsedNode,
        inputs: Sequence[Operand | None],
        opset: int,
        is_integer: bool = False,
    ) -> None:
        super().__init__(parsed.operator, inputs, parsed.outputs, parsed.attributes)
        self.opset, self.is_integer = opset, is_integer

    def numbers(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """Return a list that is an input today, and was an attribute in older operator sets."""
        numbers = self.array(index) if self.has_input(index) else self.get(attribute)
        return default if numbers is None else np.ravel(numbers).tolist()

    def target_shape(self) -> list[int]:
        """Return the shape that a Reshape asks for."""
        shape = self.integers(1)
        return shape if self.get("allowzero") else folding.zeros_copied(shape, self.operand(0))
