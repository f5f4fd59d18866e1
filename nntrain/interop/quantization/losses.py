"""What quantization costs each layer, and which layers it leaves in float32."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nntrain.compiler import Graph
from nntrain.formats.contents import Contents
from nntrain.graph import Array, Constant, Copy, Node, Value, ancestors
from nntrain.interop.quantization.calibration import computed, samples_of
from nntrain.interop.quantization.conversion import prediction, to_integers
from nntrain.interop.quantization.integers import LEVEL, IntegerDense, Product
from nntrain.layers import Trace
from nntrain.network import Network
from nntrain.ops.rounding import FakeQuantize

_SAMPLES = 32


def integer_graph(network: Network, contents: Contents) -> Graph:
    return to_integers(prediction(network.trace), contents.weights)


def _float_nodes(graph: Graph) -> list[Node]:
    """The nodes that do arithmetic on samples in floats."""
    return [
        node
        for node in graph.nodes
        if node.computes
        and node.per_sample
        and not isinstance(node.op, Copy)
        and all(x.dtype != LEVEL for x in (*node.inputs, *node.outputs))
    ]


def by_layer(network: Network, contents: Contents) -> tuple[dict[str, float], tuple[str, ...]]:
    """The layers' errors, if there are samples to measure them on, and the layers in float32."""
    nodes = _float_nodes(integer_graph(network, contents))
    in_float = tuple(dict.fromkeys(node.site.layer for node in nodes))
    if not (contents.calibration and contents.calibration()):
        return {}, in_float
    return _layer_errors(network.trace, contents.weights, samples_of(contents)), in_float


def has_one_scale_a_matrix(graph: Graph) -> bool:
    scales = (x.inputs[2].node.op for x in graph.nodes if isinstance(x.op, IntegerDense))
    return not any(isinstance(each, Constant) and np.ptp(each.array) for each in scales)


def is_integer_throughout(graph: Graph) -> bool:
    """Whether floats only prepare the inputs and finish the outputs."""
    products = [node for node in graph.nodes if isinstance(node.op, Product)]
    after = set(products)
    for node in graph.nodes:
        if any(x.node in after for x in node.inputs):
            after.add(node)
    between = after.intersection(ancestors(x for node in products for x in node.inputs))
    return bool(products) and between.isdisjoint(_float_nodes(graph))


def has_float_weights(graph: Graph) -> bool:
    return any(map(_is_heavy, _float_nodes(graph)))


def _is_heavy(node: Node) -> bool:
    """Whether it is a product, or reads a table of weights."""
    has_table = any(not x.spec.per_sample and sum(n > 1 for n in x.shape) > 1 for x in node.inputs)
    return has_table or node.op.flops(*node.specs) > 0


def _layer_errors(
    trace: Trace, weights: Mapping[str, Array], samples: Sequence[Array]
) -> dict[str, float]:
    """By layer, largest first: the outputs' relative RMS error if it alone is rounded."""
    graph = prediction(trace)
    samples = [x[:: -(-len(x) // _SAMPLES)] for x in samples]

    def outputs(layers: Collection[str]) -> Array:
        def rule(node: Node, inputs: tuple[Value, ...]) -> Value | None:
            if not isinstance(node.op, FakeQuantize) or node.site.layer in layers:
                return None
            x, scale, low, high = inputs  # The clipping stays, as it may stand for a ReLU.
            return (
                x.map(np.maximum, low * scale)
                .map(np.minimum, high * scale)
                .contiguous(node.outputs[0].spec.order)
            )

        batches = computed(trace, weights, samples, graph.rewrite(rule).roots)
        return np.concatenate([y.ravel() for arrays in batches for y in arrays])

    exact = outputs(())
    rounding = {node.site.layer: 0 for node in graph.nodes if isinstance(node.op, FakeQuantize)}
    size = float(np.linalg.norm(exact)) or 1
    errors = {name: float(np.linalg.norm(outputs([name]) - exact)) / size for name in rounding}
    return dict(sorted(errors.items(), key=lambda item: -item[1]))
