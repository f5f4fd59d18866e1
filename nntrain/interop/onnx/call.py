"""One node with the values of its inputs, as the tables of operators see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nntrain.graph import Array
from nntrain.interop.importing import Const, Tensor, UnsupportedError
from nntrain.interop.onnx.file import Node

Value = Tensor | Const


@dataclass(frozen=True)
class Call:
    node: Node
    values: Sequence[Value | None]
    opset: int
    is_whole: bool = False
    """Its first input holds whole numbers, which layers keep as floats."""

    def __getitem__(self, index: int) -> Value:
        if (value := self.given(index)) is None:
            raise ValueError(f"it lacks input {index}")
        return value

    def given(self, index: int) -> Value | None:
        return self.values[index] if index < len(self.values) else None

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    @property
    def x(self) -> Tensor:
        if not isinstance(x := self[0], Tensor):
            raise UnsupportedError("a constant as its first input")
        return x

    def const(self, index: int) -> Const:
        if not isinstance(const := self[index], Const):
            raise UnsupportedError(f"a computed value as input {index}")
        return const

    def optional(self, index: int) -> Const | None:
        return self.const(index) if self.given(index) else None

    def array(self, index: int) -> Array:
        return self.const(index).array

    def numbers(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """A list that is an input, and was an attribute in older operator sets."""
        if self.given(index):
            return self.array(index).reshape(-1).tolist()
        return (
            np.ravel(self.get(attribute)).tolist() if attribute in self.node.attributes else default
        )

    # What the operator of a name means is the same for constants and for layers.

    def target_shape(self) -> list[int]:
        """Of a Reshape, where 0 copies a size."""
        copies, sizes = not self.get("allowzero"), self.numbers(1)
        return [self[0].shape[n] if copies and not size else size for n, size in enumerate(sizes)]

    def order(self) -> list[int]:
        """Of a Transpose."""
        return self.get("perm", range(self[0].ndim)[::-1])

    def slices(self) -> list[tuple[int, slice]]:
        """Of a Slice, each axis with what is taken from it."""
        starts, ends = self.numbers(1, "starts"), self.numbers(2, "ends")
        axes = self.numbers(3, "axes", range(len(starts)))
        steps = self.numbers(4, default=[1] * len(starts))
        return list(zip(axes, map(slice, starts, ends, steps), strict=True))

    def pieces(self) -> list[slice]:
        """Of a Split."""
        size, count = self[0].shape[self.get("axis", 0)], len(self.node.outputs)
        ends = np.cumsum(self.numbers(1, "split", [-(-size // count)] * count)).tolist()
        return list(map(slice, [0, *ends], ends))
