"""One way to read a node's inputs and attributes, whatever format the node was parsed from."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

from nntrain.graph import Array
from nntrain.graph.traversal import reachable
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.tensors import Const, Operand, Tensor


class ForeignNode:
    """A node of a foreign file, whose inputs have already been imported.

    An optional input that the file leaves out is None. `outputs` are the keys under which the
    node's results go into `Builder.tensors`. Each format has a subclass that looks the inputs up.
    """

    def __init__(
        self,
        kind: str,
        inputs: Sequence[Operand | None],
        outputs: Sequence[Hashable],
        attributes: Mapping[str, Any],
    ) -> None:
        self.kind, self.inputs, self.outputs = kind, inputs, outputs
        self.attrs = SimpleNamespace(**attributes)

    def get(self, attribute: str, default: Any = None) -> Any:
        """Return an attribute that the node may lack. Read the others from `attrs`."""
        return vars(self.attrs).get(attribute, default)

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def operand(self, index: int) -> Operand:
        """Return a required input, which may be a tensor or a constant."""
        if index >= len(self.inputs) or (operand := self.inputs[index]) is None:
            raise ValueError(f"it lacks input {index}")
        return operand

    @property
    def operands(self) -> list[Operand]:
        return [self.operand(index) for index in range(len(self.inputs))]

    def tensor(self, index: int) -> Tensor:
        if not isinstance(tensor := self.operand(index), Tensor):
            raise UnsupportedError(f"a constant as input {index}")
        return tensor

    @property
    def x(self) -> Tensor:
        """The first input, which must be a tensor."""
        return self.tensor(0)

    def const(self, index: int) -> Const:
        if not isinstance(const := self.operand(index), Const):
            raise UnsupportedError(f"a computed value as input {index}")
        return const

    def optional_const(self, index: int) -> Const | None:
        return self.const(index) if self.has_input(index) else None

    def array(self, index: int) -> Array:
        return self.const(index).array

    def integers(self, index: int) -> list[int]:
        return [int(number) for number in self.array(index).ravel()]


N = TypeVar("N", bound=ForeignNode)

Converter = Callable[[Builder, N], Operand | Sequence[Operand]]
"""An entry in a format's table of operators. It adds a node's layers and returns its results."""


def convert(b: Builder, node: N, converter: Converter[N], *, strict: bool = True) -> Operand:
    """Import a node, record its results for the nodes that follow, and return the first result.

    With `strict=False`, the node may have further outputs that the converter does not compute.
    """
    result = converter(b, node)
    results = result if isinstance(result, Sequence) else [result]
    b.tensors.update(zip(node.outputs, results, strict=strict))
    return results[0]


def live_nodes(
    nodes: Iterable[tuple[Iterable[Hashable], Iterable[Hashable]]], outputs: Iterable[Hashable]
) -> list[int]:
    """Return the indices of the nodes that `outputs` depend on, in ascending order.

    `nodes` gives the inputs and the outputs of each node, in execution order.
    """
    writers: dict[Hashable, int] = {}
    producers = []
    for index, (reads, writes) in enumerate(nodes):
        producers.append([writers[key] for key in reads if key in writers])
        writers.update(dict.fromkeys(writes, index))
    roots = [writers[key] for key in outputs if key in writers]
    return sorted(reachable(roots, producers.__getitem__))


def enum_name(names: Mapping[int, str] | Sequence[str], number: int, what: str) -> str:
    """Translate an enumerated attribute, and refuse a number that has no name."""
    known = names if isinstance(names, Mapping) else dict(enumerate(names))
    if number not in known:
        raise UnsupportedError(f"the {what} {number}")
    return known[number]
