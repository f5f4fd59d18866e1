"""A classifier that has room for more classes than it uses so far."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nntrain.compiler import Graph
from nntrain.errors import ConfigError
from nntrain.graph import Input, Key, Map, MatMul, Node, Role, Spec, State, Value, Weight, constant
from nntrain.interop.c.unit import Unit
from nntrain.layers.masks import BLOCKED
from nntrain.ops.indexing import select
from nntrain.ops.loss import CrossEntropy

CLASSES = State("classes", Spec.of((), np.int64))


class Growth(NamedTuple):
    label: str
    classes: int
    """At first."""
    most: int
    axes: Mapping[str, int]
    """For each weight that has a part for each class, the axis of the classes."""

    def _scores(self, node: Node) -> bool:
        op = node.inputs[1].base.node.op if isinstance(node.op, MatMul) else None
        return isinstance(op, Weight) and op.name in self.axes and not node.site.backward

    def check(self, graph: Graph) -> None:
        """Only where unused classes can be hidden is training the same as without them."""
        label = graph.outputs[Key(Role.LABEL, self.label)]
        for node in graph.nodes:
            if isinstance(node.op, CrossEntropy) and node.inputs[2].base is label:
                logits = node.inputs[0].base
                while logits.node.op == Map(np.add):
                    logits = logits.node.inputs[0].base
                if self._scores(logits.node) and self.axes.keys() <= graph.gradients.keys():
                    return
        raise ConfigError(
            "to grow on a device, a classifier must end in a fully_connected layer that trains, "
            "and a softmax cross-entropy without label_smoothing or class_weights"
        )

    def masked(self, graph: Graph) -> Graph:
        """An unused class gets no probability, and a label for one makes the loss NaN."""
        is_unused = constant(np.arange(self.most), np.int64) >= CLASSES()

        def rule(node: Node, inputs: tuple[Value, ...]) -> Value | None:
            if self._scores(node):
                return (y := node.op(*inputs)) + is_unused.astype(y.dtype) * BLOCKED
            if isinstance(node.op, Input) and node.op.key == Key(Role.LABEL, self.label):
                y = node.op()
                return select(is_unused * y.map(np.not_equal, 0), y.full(np.nan), y)
            return None

        return graph.rewrite(rule)

    def write(self, unit: Unit, specs: Mapping[str, Spec]) -> None:
        calls = []
        for name, axis in self.axes.items():
            inner = specs[name].strides[axis]
            shape = f"{specs[name].size // (self.most * inner)}, {self.most}, {inner}"
            calls.append(f"    start_unit({unit.places[name]}, {shape}, count);")
        unit.add("grow", most=self.most, code="\n".join(calls))
