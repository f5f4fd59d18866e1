"""Graphs as things to walk through and to call."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from nntrain.graph.core import Leaf, Node, Value
from nntrain.graph.spec import Spec
from nntrain.graph.traversal import reachable


def ancestors(values: Iterable[Value], given: Container[Value] = ()) -> list[Node]:
    """The nodes that these values need beside those given, in running order."""

    def makers(values: Iterable[Value]) -> Iterable[Node]:
        return (x.node for x in values if x not in given)

    found = reachable(makers(values), lambda node: makers(node.inputs))
    return sorted(found, key=lambda node: node.serial)


@dataclass(frozen=True)
class Argument(Leaf):
    """An input of a function."""

    index: int
    spec: Spec


@dataclass(frozen=True, eq=False)
class Function:
    """A small graph inside an op, such as the body of a loop."""

    arguments: tuple[Value, ...]
    results: tuple[Value, ...]

    @staticmethod
    def trace(body: Callable[..., Iterable[Value]], specs: Iterable[Spec]) -> "Function":
        arguments = tuple(Argument(index, spec)() for index, spec in enumerate(specs))
        return Function(arguments, tuple(body(*arguments)))

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors(self.results, set(self.arguments))

    def __call__(self, *values: Value) -> Sequence[Value]:
        """Inline the body. The values must be laid out as the arguments were, but for offsets."""
        new = dict(zip(self.arguments, values, strict=True))
        for node in self.nodes:
            new.update(zip(node.outputs, node.clone(tuple(new[x] for x in node.inputs))))
        return [new[y] for y in self.results]
