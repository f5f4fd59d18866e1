"""Cutting a graph behind its frozen layers, whose results for a sample never change."""

from collections.abc import Collection
from typing import NamedTuple

from nntrain.compiler import Graph
from nntrain.graph import Input, Key, Node, Role, Value, Weight, ancestors
from nntrain.layers import Trace


class Cut(NamedTuple):
    front: Graph
    """From the model's inputs to the features, which are its outputs. It passes labels through."""
    back: Graph
    """The rest, whose inputs are the features."""

    @property
    def sample_bytes(self) -> int:
        """Of one sample's features and labels."""
        return sum(y.spec.nbytes for y in self.front.with_role(Role.OUTPUT, Role.LABEL).values())


def cut_frozen(graph: Graph, trace: Trace, moving: Collection[str]) -> Cut | None:
    """`moving` names the weights that training changes. None if there is nothing to reuse."""
    frozen = _frozen_nodes(graph, trace, moving)
    read = [x for node in graph.nodes if node not in frozen for x in node.inputs]
    read += (y for y in graph.roots if not isinstance(y.node.op, Input))
    bases = dict.fromkeys(x.base for x in read)
    features = [x for x in bases if x.node in frozen and x.spec.per_sample]
    weighted = any(isinstance(node.op, Weight) for node in ancestors(features))
    if not weighted:
        return None

    names = {x: f"feature {number}" for number, x in enumerate(features)}

    def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value]:
        return [
            Input(names[old], old.spec)() if old in names else new
            for old, new in zip(node.outputs, node.clone(inputs))
        ]

    rest = {key: y for key, y in graph.outputs.items() if key.role is not Role.DATA}
    rest |= {Key(Role.DATA, name): x for x, name in names.items()}
    results = {Key(Role.OUTPUT, name): x for x, name in names.items()}
    return Cut(
        Graph(graph.with_role(Role.DATA, Role.LABEL) | results),
        Graph(rest, graph.gradients, graph.updates).rewrite(rule),
    )


def _frozen_nodes(graph: Graph, trace: Trace, moving: Collection[str]) -> set[Node]:
    """The nodes that depend on no label, moving weight, batch statistic or random number."""
    # A layer that trains stays whole: what it first makes of its input can be far larger.
    training = {weight.layer for weight in trace.weights.values() if weight.trained}
    frozen: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, Input):
            is_fixed = node.op.role is Role.DATA
        elif isinstance(node.op, Weight):
            is_fixed = node.op.name not in moving
        else:
            is_fixed = not (node.sums or node.site.backward or node.site.layer in training)
        if is_fixed and all(x.node in frozen for x in node.inputs):
            frozen.add(node)
    return frozen
