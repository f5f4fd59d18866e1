"""An ONNX node as the table of operators reads it."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from nntrain.interop.importing import Operand, UnsupportedError, folding
from nntrain.interop.importing.node import ForeignNode
from nntrain.interop.onnx.file import DTYPES, ParsedNode, type_name

RELATIONS = {"Equal": "equal", "Less": "less", "Greater": "greater", "Xor": "not_equal"}
RELATIONS |= {"LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal"}

_WITHOUT_EFFECT = {
    *("kernel_shape", "hidden_size", "num_outputs", "q_num_heads", "kv_num_heads", "spatial"),
    *("stash_type", "softmax_precision", "saturate", "round_mode", "storage_order"),
    *("seed", "ratio", "activation_alpha", "activation_beta"),
    *("cubic_coeff_a", "exclude_outside", "extrapolation_value"),
}
"""Attributes that repeat a shape, ask for a precision, or act only in a mode that is refused."""


class OnnxNode(ForeignNode):
    """`dtypes` has the file's type of each input. Layers hold whole numbers as floats."""

    def __init__(
        self,
        parsed: ParsedNode,
        inputs: Sequence[Operand | None],
        opset: int,
        dtypes: Sequence[np.dtype] = (),
    ) -> None:
        super().__init__(parsed.operator, inputs, parsed.outputs, parsed.attributes)
        self.opset, self.dtypes = opset, dtypes
        self.used: Collection[Hashable] = parsed.outputs
        """The values that the graph reads. A converter may leave other outputs out."""
        self._unread = dict(parsed.attributes)

    def get(self, attribute: str, default: Any = None) -> Any:
        self._unread.pop(attribute, None)
        return super().get(attribute, default)

    def refuse_unread_attributes(self) -> None:
        """Refuse a mode that the converter passed over, such as one of a newer operator set."""
        for name, value in self._unread.items():
            if name not in _WITHOUT_EFFECT and np.any(np.asarray(value) != 0):
                raise UnsupportedError(f"the attribute {name}")

    @property
    def dtype(self) -> np.dtype:
        """The file's type of the first output."""
        if self.kind == "Cast":
            if (number := self.get("to")) not in DTYPES:
                raise UnsupportedError(f"the type {type_name(number)}")
            return np.dtype(DTYPES[number])
        if self.kind in (*RELATIONS, "IsNaN", "IsInf"):
            return np.dtype(bool)
        if self.kind in ("ArgMax", "ArgMin"):
            return np.dtype(np.int64)
        # Layers hold the values that quantized numbers mean, in the type of the scale.
        return self.dtypes[self.kind in ("CastLike", "Where", "QuantizeLinear", "DequantizeLinear")]

    def numbers(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """Return a list that is an input today, and was an attribute in older operator sets."""
        numbers = self.array(index) if self.has_input(index) else self.get(attribute)
        return default if numbers is None else np.ravel(numbers).tolist()

    def target_shape(self) -> list[int]:
        """Return the shape that a Reshape asks for."""
        shape = self.integers(1)
        return shape if self.get("allowzero") else folding.zeros_copied(shape, self.operand(0))
