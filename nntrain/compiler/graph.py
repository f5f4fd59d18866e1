"""What a program is to compute, and the one way in which passes change it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nntrain.graph import Key, Node, Op, Role, Value, ancestors, building

Rule = Callable[[Node, tuple[Value, ...]], Value | Sequence[Value] | None]
"""Given a node and its inputs as rewritten so far: what replaces its results, or None."""


@dataclass(frozen=True)
class Graph:
    outputs: Mapping[Key, Value] = field(default_factory=dict)
    """What the caller reads after a run. An input listed here has a buffer even if it is unused."""
    gradients: Mapping[str, Value] = field(default_factory=dict)
    """By weight: what goes into the flat gradient."""
    updates: Mapping[str, Value] = field(default_factory=dict)
    """By weight: a new value, such as a moving mean, which waits until the step is accepted."""
    effects: Sequence[Value] = ()
    """Arrays that it changes in place."""

    def with_role(self, *roles: Role) -> dict[Key, Value]:
        return {key: y for role in roles for key, y in self.outputs.items() if key.role is role}

    @cached_property
    def roots(self) -> list[Value]:
        named = (self.outputs, self.gradients, self.updates)
        return [*(y for group in named for y in group.values()), *self.effects]

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors(self.roots)

    @cached_property
    def readers(self) -> Counter[Value]:
        """How often each value is read, by nodes or by the caller."""
        return Counter([*self.roots, *(x for node in self.nodes for x in node.inputs)])

    def mapped(self, new: Mapping[Value, Value]) -> "Graph":
        return Graph(
            {key: new[y] for key, y in self.outputs.items()},
            {name: new[y] for name, y in self.gradients.items()},
            {name: new[y] for name, y in self.updates.items()},
            [new[y] for y in self.effects],
        )

    def rewrite(self, rule: Rule) -> "Graph":
        """Build the graph anew, node by node. A replacement keeps the shape and the layout."""
        new: dict[Value, Value] = {}
        for node in self.nodes:
            inputs = tuple(new[x] for x in node.inputs)
            with building(node.site):
                results = rule(node, inputs) or node.clone(inputs)
            new.update(zip(node.outputs, [results] if isinstance(results, Value) else results))
        return self.mapped(new)


def merge_duplicates(graph: Graph) -> Graph:
    """Compute equal ops on the same inputs once."""
    seen: dict[tuple[Op, tuple[Value, ...]], tuple[Value, ...]] = {}

    def rule(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
        key = (node.op, inputs)
        return seen.get(key) or seen.setdefault(key, node.clone(inputs))

    return graph.rewrite(rule)
