"""Cutting a graph behind its frozen layers, whose results for a sample never change."""

from collections.abc import Collection
from typing import NamedTuple

from nntrain.compiler import Graph, ancestors
from nntrain.compiler.graph import clone
from nntrain.graph import Input, Node, Value, Weight
from nntrain.layers import Trace


class Cut(NamedTuple):
    front: Graph
    """From the model's inputs to the features, which are its outputs. It passes labels through."""
    back: Graph
    """The rest, whose inputs are the features."""

    @property
    def sample_bytes(self) -> int:
        """Of one sample's features and labels."""
        kept = (y for name, y in self.front.outputs.items() if not name.startswith("input "))
        return sum(y.spec.nbytes for y in kept)


def cut_frozen(graph: Graph, trace: Trace, moving: Collection[str]) -> Cut | None:
    """`moving` names the weights that training changes. None if there is nothing to reuse."""
    steady = _steady_nodes(graph, trace, moving)
    read = [x for node in graph.nodes if node not in steady for x in node.inputs]
    read += (y for y in graph.roots if not isinstance(y.node.op, Input))
    bases = dict.fromkeys(x.base for x in read)
    features = [x for x in bases if x.node in steady and x.spec.per_sample]
    weighted = any(isinstance(node.op, Weight) for node in ancestors(features))
    if not weighted or any(x.spec.tiled for x in features):
        return None

    stand_ins = {x: f"input feature {number}" for number, x in enumerate(features)}

    def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value]:
        return [
            Input(stand_ins[old], old.spec)() if old in stand_ins else new
            for old, new in zip(node.outputs, clone(node, inputs))
        ]

    given = {n: x for n, x in graph.outputs.items() if n.startswith(("input ", "label "))}
    rest = {n: y for n, y in graph.outputs.items() if not n.startswith("input ")}
    rest |= {name: x for x, name in stand_ins.items()}
    return Cut(
        Graph(given | {f"output {number}": x for number, x in enumerate(features)}),
        Graph(rest, graph.gradients, graph.updates).rewrite(rule),
    )


def _steady_nodes(graph: Graph, trace: Trace, moving: Collection[str]) -> set[Node]:
    """Those that depend on no label, moving weight, batch statistic or random number."""
    # A layer that trains stays whole: what it first makes of its input can be far larger.
    training = {weight.layer for weight in trace.weights.values() if weight.trained}
    entrances = {x.node for name, x in graph.outputs.items() if name.startswith("input ")}
    steady: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, Input):
            own = node in entrances
        elif isinstance(node.op, Weight):
            own = node.op.name not in moving
        else:
            own = not (node.sums or node.site.backward or node.site.layer in training)
        if own and all(x.node in steady for x in node.inputs):
            steady.add(node)
    return steady
