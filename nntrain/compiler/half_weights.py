"""Reading weights that are stored in 16 bits, without a copy of them in float32."""

from collections.abc import Mapping

from nntrain.compiler.graph import Graph
from nntrain.graph import MatMul, Node, Spec, Value, View, Weight
from nntrain.ops.indexing import Gather
from nntrain.ops.precision import WideningMatMul, widen


def with_half_weights(graph: Graph, stored: Mapping[str, Spec]) -> Graph:
    """Give weights the specs in which they are stored, and widen them as late as possible."""

    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | tuple[Value, ...] | None:
        op, is_half = node.op, [new.dtype != old.dtype for new, old in zip(inputs, node.inputs)]
        if isinstance(op, Weight) and op.name in stored:
            return Weight(op.name, stored[op.name])()
        if isinstance(op, View) or not any(is_half):
            return None
        if isinstance(op, MatMul) and is_half == [False, True]:
            return WideningMatMul(op.order)(*inputs)
        if isinstance(op, Gather):
            return widen(op(*inputs))
        return node.clone(tuple(widen(x) if half else x for x, half in zip(inputs, is_half)))

    return graph.rewrite(rule) if stored else graph
