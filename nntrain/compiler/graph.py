"""What a program is to compute, and the one way in which passes change it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nntrain.graph import Node, Op, Value, building
from nntrain.graph.traversal import reachable

Rule = Callable[[Node, tuple[Value, ...]], Value | Sequence[Value] | None]
"""Given a node and its inputs as rewritten so far: what replaces its results, or None."""


def ancestors(values: Iterable[Value]) -> list[Node]:
    """The nodes that these values need, in running order. All others are dead code."""
    found = reachable((y.node for y in values), lambda node: (x.node for x in node.inputs))
    return sorted(found, key=lambda node: node.serial)


@dataclass(frozen=True)
class Graph:
    outputs: Mapping[str, Value]
    """What the caller reads after a run. An input listed here has a buffer even if it is unused."""
    gradients: Mapping[str, Value] = field(default_factory=dict)
    """By weight: what goes into the flat gradient."""
    updates: Mapping[str, Value] = field(default_factory=dict)
    """By weight: a new value, such as a moving mean, which the caller may commit after a run."""

    @cached_property
    def roots(self) -> list[Value]:
        return [*self.outputs.values(), *self.gradients.values(), *self.updates.values()]

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors(self.roots)

    @cached_property
    def readers(self) -> Counter[Value]:
        """How often each value is read, by nodes or by the caller."""
        return Counter([*self.roots, *(x for node in self.nodes for x in node.inputs)])

    def mapped(self, new: Mapping[Value, Value]) -> "Graph":
        groups = (self.outputs, self.gradients, self.updates)
        return Graph(*({name: new[value] for name, value in group.items()} for group in groups))

    def rewrite(self, rule: Rule) -> "Graph":
        """Build the graph anew, node by node. A replacement keeps the shape and the layout."""
        new: dict[Value, Value] = {}
        for node in self.nodes:
            inputs = tuple(new[x] for x in node.inputs)
            with building(node.site):
                results = rule(node, inputs) or clone(node, inputs)
            new.update(zip(node.outputs, [results] if isinstance(results, Value) else results))
        return self.mapped(new)


def clone(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
    """The same op on other inputs."""
    if all(new.spec == old.spec for new, old in zip(inputs, node.inputs)):
        return Node(node.op, inputs, node.buffers).outputs
    return node.op.apply(*inputs)


def merge_duplicates(graph: Graph) -> Graph:
    """Compute equal ops on the same inputs once."""
    seen: dict[tuple[Op, tuple[Value, ...]], tuple[Value, ...]] = {}

    def rule(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
        key = (node.op, inputs)
        return seen.get(key) or seen.setdefault(key, clone(node, inputs))

    return graph.rewrite(rule)
