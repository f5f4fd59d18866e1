"""One node of a file while it is imported."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError, ops
from nntrain.interop.ms.container import MsFile, Node
from nntrain.interop.ms.schema import Act

ACTIVATIONS = {
    Act.NONE: "none",
    Act.LINEAR: "none",
    Act.RELU: "relu",
    Act.RELU6: "relu6",
    Act.SIGMOID: "sigmoid",
    Act.TANH: "tanh",
    Act.SOFTPLUS: "softplus",
    Act.HARD_SIGMOID: "hard_sigmoid",
    Act.HARD_SWISH: "hard_swish",
    Act.SWISH: "swish",
    Act.GELU: "gelu",
}
"""Those that have no settings."""


@dataclass(frozen=True)
class Step:
    b: Builder
    model: MsFile
    node: Node

    @cached_property
    def f(self) -> Any:
        return self.node.fields

    def input(self, place: int, channel_axis: int = 0) -> Any:
        """A tensor, or a constant whose key is its place in the file."""
        index = self.node.inputs[place]
        if index in self.b.tensors:
            return self.b.tensors[index]
        stored = self.model.tensors[index]
        if not stored.data:
            raise ValueError(f"nothing before it writes the tensor {stored.name or index!r}")
        array = stored.array(channel_axis)
        return Const(array, index if array.dtype.kind == "f" else None)

    @property
    def inputs(self) -> list[Any]:
        return [self.input(place) for place in range(len(self.node.inputs))]

    @property
    def x(self) -> Tensor:
        if not isinstance(x := self.input(0), Tensor):
            raise UnsupportedError("a constant as its first input")
        return x

    def constant(self, place: int, channel_axis: int = 0) -> Const:
        if not isinstance(value := self.input(place, channel_axis), Const):
            raise UnsupportedError(f"a computed input {place}")
        return value

    def optional(self, place: int) -> Const | None:
        return self.constant(place) if place < len(self.node.inputs) else None

    def integers(self, place: int) -> list[int]:
        return [int(number) for number in self.constant(place).array.ravel()]

    def activated(self, x: Tensor) -> Tensor:
        if (act := getattr(self.f, "act", Act.NONE)) not in ACTIVATIONS:
            raise UnsupportedError(f"the activation {act}")
        return ops.activation(self.b, x, ACTIVATIONS[act])


def chosen(options: tuple[str, ...], number: int, what: str) -> str:
    if not 0 <= number < len(options) or not options[number]:
        raise UnsupportedError(f"the {what} {number}")
    return options[number]
