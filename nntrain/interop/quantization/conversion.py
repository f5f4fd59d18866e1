"""The pass that replaces fake quantization by integer ops.

Each rounded activation becomes `Dequantize` of its levels, so whatever has no integer form goes on
in float32. The levels come from an integer op where the arithmetic before the rounding is one.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nntrain.compiler import Graph
from nntrain.graph import (
    Array,
    Constant,
    Copy,
    Key,
    Leaf,
    Map,
    MatMul,
    Node,
    Pad,
    Reshape,
    Role,
    Slice,
    Sum,
    Transpose,
    Value,
    Weight,
    ancestors,
    building,
    constant,
)
from nntrain.interop.constants import Constants
from nntrain.interop.quantization.integers import (
    Clamp,
    Dequantize,
    Grid,
    IntegerAdd,
    IntegerConvolve,
    IntegerDense,
    IntegerMean,
    IntegerPool,
    Product,
    Quantize,
)
from nntrain.layers import Activation, Trace
from nntrain.ops.activation import Clip
from nntrain.ops.convolution import Convolve
from nntrain.ops.pooling import MaxPool
from nntrain.ops.rounding import FakeQuantize
from nntrain.ops.routing import Concat
from nntrain.ops.window import Im2Col, Window

_CLAMPS: dict[object, Clamp] = {Clip(0, math.inf): "relu", Clip(0, 6): "relu6"}

_LARGEST_BIAS = 2**30
"""The most steps that a bias may take up. The rest of int32 is left for the sum of products."""
_LEAST_MULTIPLIER = 2**-31
"""From a product's sums to its output's levels. Runtimes refuse smaller ones."""


def prediction(trace: Trace) -> Graph:
    return Graph({Key(Role.OUTPUT, name): y for name, y in trace.outputs.items()})


def to_integers(graph: Graph, frozen: Mapping[str, Array]) -> Graph:
    """The graph in integers, as far as its rounding and its weights follow from `frozen`."""
    if not any(isinstance(node.op, FakeQuantize) for node in graph.nodes):
        return graph
    return graph.rewrite(_Converter(graph, frozen).rule)


def integer_trace(trace: Trace, weights: Mapping[str, Array]) -> Trace:
    """The same trace with its inputs and outputs in the integer graph."""
    inputs = {Key(Role.DATA, name): x for name, x in trace.inputs.items()}
    graph = to_integers(Graph({**inputs, **prediction(trace).outputs}), weights)
    inside, outside = (
        {key.name: x for key, x in graph.with_role(role).items()}
        for role in (Role.DATA, Role.OUTPUT)
    )
    return replace(trace, inputs=inside, outputs=outside)


def is_rounded(trace: Trace) -> bool:
    return any(isinstance(node.op, FakeQuantize) for node in prediction(trace).nodes)


def rounded_weights(trace: Trace, weights: Mapping[str, Array]) -> dict[str, Array]:
    """The weights as the model computes with them."""
    graph, rounded = prediction(trace), dict(weights)
    converter = _Converter(graph, weights)
    for node in graph.nodes:
        if isinstance(node.op, FakeQuantize) and isinstance(op := node.inputs[0].node.op, Weight):
            rounded[op.name] = np.array(converter.known(node.outputs[0]))
    return rounded


def levels_of(x: Value) -> tuple[Value, Grid] | None:
    """If a float value is only dequantized levels: those, and their grid."""
    op = x.node.op
    return (x.node.inputs[0], op.grid) if isinstance(op, Dequantize) else None


@dataclass
class _Epilogue:
    """What lies between a value and its rounding: clamp(value · factor + term), moved about."""

    value: Value
    clamp: Clamp
    factor: Array
    term: Array
    """Both have the shape of one sample of the value."""
    moves: list[Node] = field(default_factory=list)
    """The views, copies and max poolings on the way, last first."""

    @property
    def is_plain(self) -> bool:
        return bool((self.factor == 1).all() and not self.term.any())

    def moved(self, x: Value) -> Value:
        for node in reversed(self.moves):
            x = _moved(node, x)
        return x


def _moved(node: Node, x: Value) -> Value:
    """What a node that only picks values does to their levels, or to the values."""
    match node.op:
        case Reshape(shape):
            return x.reshape(*shape)
        case Copy(order):
            return x.contiguous(order)
        case MaxPool(window):
            return IntegerPool(window, "max")(x)
    return node.op(x)


def _by_channel(array: Array, axis: int) -> Array | None:
    """Its values along an axis, if it varies along no other."""
    rows = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None


def _sample_shape(x: Value) -> tuple[int, ...]:
    return tuple(map(abs, x.shape))


class _Converter:
    def __init__(self, graph: Graph, frozen: Mapping[str, Array]) -> None:
        self._graph, self._frozen, self._constants = graph, frozen, Constants(frozen)

    def known(self, x: Value) -> Array | None:
        """Its values, if they follow from constants and frozen weights."""
        if x.spec.per_sample:
            return None
        for node in ancestors([x]):
            op = node.op
            is_frozen = (
                op.name in self._frozen if isinstance(op, Weight) else isinstance(op, Constant)
            )
            if node.per_sample or (isinstance(op, Leaf) and not is_frozen):
                return None
            if node.outputs[0] not in self._constants:
                self._constants.compute(node)
        return self._constants[x]

    def rule(self, node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        y = node.outputs[0]
        if not y.spec.per_sample or not inputs:
            return None
        is_rounding = isinstance(node.op, FakeQuantize)
        new = self._rounded(*inputs) if is_rounding else self._moved_as_levels(node, inputs)
        if new is None:
            return None
        if (found := levels_of(new)) is None:
            return [new.contiguous(y.spec.order)]
        # A max pooling's second result is for its gradient, and nothing here reads it.
        return [Dequantize(found[1])(found[0].contiguous(y.spec.order))] * len(node.outputs)

    def _moved_as_levels(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        sources = [found for x in inputs if (found := levels_of(x))]
        if len(sources) != len(inputs) or len({grid for _, grid in sources}) != 1:
            return None
        if node.outputs[0].dtype != np.float32 or any(
            map(self._graph.readers.get, node.outputs[1:])
        ):
            return None
        (x, grid), op = sources[0], node.op
        if isinstance(op, Reshape | Transpose | Slice | Copy | MaxPool):
            return Dequantize(grid)(_moved(node, x))
        if isinstance(op, Pad) and op.value == 0 and max(op.steps) == 1:
            return Dequantize(grid)(x.pad(op.widths, grid.zero))
        if isinstance(op, Concat):
            return Dequantize(grid)(op(*(each for each, _ in sources)))
        return None

    def _rounded(self, x: Value, *parameters: Value) -> Value | None:
        scale, low, high = map(self.known, parameters)
        if scale is None or low is None or high is None:
            return None
        if high.item() > 255:  # It has seen no data yet, and rounds nothing.
            return x
        grid, epilogue = Grid(scale.item(), -int(low.item())), self._epilogue(x)
        if grid.limits(epilogue.clamp) == (0, 255):
            epilogue.clamp = "none"
        forms: list[Callable[[_Epilogue, Grid], Value | None]] = [self._product, _sum, _mean]
        with building(epilogue.value.node.site):
            for form in forms:
                if (levels := form(epilogue, grid)) is not None:
                    return Dequantize(grid)(levels)
        return Dequantize(grid)(requantized(x, grid))

    def _epilogue(self, x: Value) -> _Epilogue:
        clamp = _CLAMPS.get(x.node.op, "none")
        x = x if clamp == "none" else x.node.inputs[0]
        found = _Epilogue(x, clamp, np.ones(_sample_shape(x)), np.zeros(_sample_shape(x)))
        while self._step_back(found):
            pass
        return found

    def _step_back(self, epilogue: _Epilogue) -> bool:
        """Take the node that computes the epilogue's value into it, if that can be done."""
        node, arrays = epilogue.value.node, (epilogue.factor, epilogue.term)
        if not node.inputs or node.inputs[0].dtype != np.float32:
            return False
        x, *others = node.inputs
        if not x.spec.per_sample:
            return False
        shape = _sample_shape(x)
        match node.op:
            case Map(np.add | np.multiply) if x.shape == epilogue.value.shape:
                if (operand := self.known(others[0])) is None:
                    return False
                if node.op == Map(np.add):
                    epilogue.term = epilogue.term + epilogue.factor * operand
                else:
                    epilogue.factor = epilogue.factor * operand
                epilogue.value = x
                return True
            case Reshape() | Copy():
                epilogue.factor, epilogue.term = (each.reshape(shape) for each in arrays)
            case Transpose(axes):
                epilogue.factor, epilogue.term = (a.transpose(np.argsort(axes)) for a in arrays)
            case MaxPool() if all(_by_channel(each, 1) is not None for each in arrays):
                epilogue.factor, epilogue.term = (
                    np.broadcast_to(each[:, :, :1, :1], shape) for each in arrays
                )
            case _:
                return False
        epilogue.moves.append(node)
        epilogue.value = x
        return True

    def _weights(self, w: Value, axis: int) -> tuple[Array, Array] | None:
        """Rounded weights as whole numbers with the outputs on axis 0, and each output's scale."""
        rounded = w
        while isinstance(rounded.node.op, Copy):
            rounded = rounded.node.inputs[0]
        if not isinstance(rounded.node.op, FakeQuantize) or (values := self.known(w)) is None:
            return None
        scale = np.broadcast_to(self._constants[rounded.node.inputs[1]], w.shape)
        levels, scales = np.moveaxis(np.rint(values / scale), axis, 0), _by_channel(scale, axis)
        fits = levels.min() >= -128 and levels.max() <= 127
        return (levels, scales) if fits and scales is not None else None

    def _product(self, epilogue: _Epilogue, target: Grid) -> Value | None:
        op, inputs = epilogue.value.node.op, epilogue.value.node.inputs
        if not (isinstance(op, Convolve) or (isinstance(op, MatMul) and inputs[1].ndim == 2)):
            return None
        is_dense = isinstance(op, MatMul)
        source, weights = levels_of(inputs[0]), self._weights(inputs[1], int(is_dense))
        factor, term = (
            _by_channel(each, -1 if is_dense else 1) for each in (epilogue.factor, epilogue.term)
        )
        if source is None or weights is None or factor is None or term is None:
            return None
        # A negative factor would turn the maximum of a pooling into the minimum. So those filters
        # change their sign only after it, and need levels on both sides of zero until then.
        pools = any(isinstance(node.op, MaxPool) for node in epilogue.moves)
        signs = np.where(pools & (factor < 0), -1, 1)
        grid, clamp = target, epilogue.clamp
        if flips := bool((signs < 0).any()):
            if is_dense or not all(isinstance(x.op, MaxPool | Copy) for x in epilogue.moves):
                return None
            reach = max(target.zero, 255 - target.zero) * target.scale
            grid, clamp = Grid.covering(-reach, reach), "none"
        (x, given), (levels, scales) = source, weights
        levels, *others = _folded(levels, scales, factor * signs, term * signs, given, grid)
        product: Product
        if isinstance(op, Convolve):
            product = IntegerConvolve(given, grid, clamp, op.window, op.groups)
            levels = levels.transpose(0, 2, 3, 1)
        else:
            product = IntegerDense(given, grid, clamp)
        y = product(x, *(constant(each, each.dtype) for each in (levels, *others)))
        if not flips:
            return epilogue.moved(y)
        restored = Dequantize(grid)(epilogue.moved(y)) * signs.reshape(-1, 1, 1)
        return Quantize(target)(Activation[epilogue.clamp.upper()](restored))


def _folded(
    levels: Array, scales: Array, factor: Array, term: Array, source: Grid, target: Grid
) -> tuple[Array, Array, Array]:
    """The int8 weights, the scales and the int32 bias of a product times `factor` plus `term`.

    A filter that is so near zero that its bias would overflow gets a larger scale.
    """
    exact = scales * factor
    least = (
        np.maximum(np.abs(term) / _LARGEST_BIAS, target.scale * _LEAST_MULTIPLIER) / source.scale
    )
    if (exact == exact[0]).all():  # One scale stays one.
        least = least.max()
    wanted = np.maximum(np.abs(exact), least).astype(np.float32)
    levels = np.rint(levels * (exact / wanted).reshape(-1, *[1] * (levels.ndim - 1)))
    bias = np.rint(term / (wanted.astype(np.float64) * source.scale))
    return levels.clip(-128, 127).astype(np.int8), wanted, bias.astype(np.int32)


def _sum(epilogue: _Epilogue, target: Grid) -> Value | None:
    node = epilogue.value.node
    if node.op != Map(np.add) or not epilogue.is_plain:
        return None
    first, second = map(levels_of, node.inputs)
    if first is None or second is None or first[0].shape != second[0].shape:
        return None
    a = first[0].dense()
    op = IntegerAdd((first[1], second[1]), target, epilogue.clamp)
    return epilogue.moved(op(a, second[0].contiguous(a.spec.order)))


def _mean(epilogue: _Epilogue, target: Grid) -> Value | None:
    """An average pooling, or a mean over some axes."""
    op, inputs = epilogue.value.node.op, epilogue.value.node.inputs
    if not isinstance(op, Sum) or epilogue.term.any() or epilogue.clamp != "none":
        return None
    (x,), shape = inputs, epilogue.value.shape
    window = x.node.op.window if isinstance(x.node.op, Im2Col) and op.axes == (1,) else None
    if (source := levels_of(x.node.inputs[0] if window else x)) is None:
        return None
    levels, grid = source
    count = window.real_cells(levels.shape) if window else x.spec.size // epilogue.value.spec.size
    if not np.allclose(epilogue.factor * count, 1):
        return None
    if not window and grid == target and x.ndim == 4 and op.axes == (2, 3):
        window = Window((x.shape[2], x.shape[3]))
    if not window:
        return epilogue.moved(IntegerMean(op.axes, grid, target)(levels))
    pooled = epilogue.moved(IntegerPool(window, "average")(levels).reshape(*shape))
    return requantized(Dequantize(grid)(pooled), target)


def requantized(x: Value, grid: Grid) -> Value:
    """The levels of a float value."""
    found = levels_of(x)
    return found[0] if found and found[1] == grid else Quantize(grid)(x)
