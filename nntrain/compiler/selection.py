"""Faster ways to the same results, picked by shape."""

import functools
import math
from collections.abc import Sequence

from nntrain.compiler.graph import Graph, Rule
from nntrain.compiler.target import Target
from nntrain.graph import Map, MatMul, Node, Value, kernels
from nntrain.ops.dense import TurnedProduct, copying_pays, turning_pays


def select_kernels(graph: Graph, target: Target) -> Graph:
    @functools.cache
    def convolutions() -> Rule:
        # Only a model with images waits for this import.
        from nntrain.compiler.convolutions import Convolutions

        return Convolutions(target).rule

    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        op, y = node.op, node.outputs[0]
        if not (node.computes and node.per_sample):
            return None
        if isinstance(op, Map):
            return op(*(_in_long_rows(x, y, target) for x in inputs)).contiguous(y.spec.order)
        if isinstance(op, MatMul):
            return _dense(op, inputs[0], inputs[1], target)
        if len(op.results) > 1:
            unread = [name for name, x in zip(op.results, node.outputs) if not graph.readers[x]]
            return op.without(unread).apply(*inputs)
        return convolutions()(node, inputs) if hasattr(op, "window") else None

    return graph.rewrite(rule)


def _dense(op: MatMul, x: Value, weights: Value, target: Target) -> Value | None:
    if weights.ndim > 2:
        return None
    rows = target.batch * x.spec.size // x.shape[-1]
    if copying_pays(rows, weights.shape):
        return op(x, weights.contiguous())
    return (
        TurnedProduct()(x, weights)
        if turning_pays(-(-rows // target.threads), weights.spec)
        else None
    )


def _in_long_rows(x: Value, y: Value, target: Target) -> Value:
    """A shared operand of `y`, repeated until NumPy meets it in rows long enough to be fast."""
    if x.spec.per_sample or x.spec.size == 1:
        return x
    shape, row = [1] * (y.ndim - x.ndim) + list(x.shape), 1
    for axis in reversed(y.spec.order[1:]):
        if row >= kernels.BUFFER or row * y.shape[axis] > 16 * kernels.BUFFER:
            break
        shape[axis], row = y.shape[axis], row * y.shape[axis]
    if 4 * math.prod(shape) > target.batch * y.spec.size:
        return x
    return x.broadcast_to(tuple(shape)).contiguous(y.spec.order)
