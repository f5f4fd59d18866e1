"""Replacing the ops that a back end lacks by their decompositions."""

from collections.abc import Callable, Sequence

from nntrain.compiler.graph import Graph
from nntrain.graph import Function, Node, Value

Supports = Callable[[Node], bool]


def decompose(graph: Graph, supports: Supports) -> Graph:
    """The graph with only supported ops and primitives."""
    if all(supports(node) for node in graph.nodes if node.computes):
        return graph
    return graph.rewrite(lambda node, inputs: _decomposed(node, inputs, supports))


def decompose_function(function: Function, supports: Supports) -> Function:
    specs = [x.spec for x in function.arguments]
    return Function.trace(lambda *arguments: _inlined(function, arguments, supports), specs)


def _decomposed(node: Node, inputs: tuple[Value, ...], supports: Supports) -> list[Value] | None:
    if not node.computes or supports(node):
        return None
    results = node.op.decompose(*inputs)
    if results is None:
        return None
    results = [results] if isinstance(results, Value) else results
    laid_out = (new.contiguous(old.spec.order) for new, old in zip(results, node.outputs))
    return _inlined(Function(inputs, tuple(laid_out)), inputs, supports)


def _inlined(function: Function, inputs: Sequence[Value], supports: Supports) -> list[Value]:
    """The function's results, with the nodes of its body decomposed in their turn."""
    new = dict(zip(function.arguments, inputs))
    for node in function.nodes:
        own = tuple(new[x] for x in node.inputs)
        new.update(zip(node.outputs, _decomposed(node, own, supports) or node.clone(own)))
    return [new[y] for y in function.results]
