"""The integer ops as calls of the kernels in `templates/integers.h`, with their tables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nntrain.backends.c.library import Kernel, writes
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.nest import Operand
from nntrain.backends.c.tree import Call
from nntrain.compiler import Graph, Needs
from nntrain.graph import BATCH, Array, Constant, Node, Op, Shape, Spec, Value, constant
from nntrain.interop.quantization.conversion import to_integers
from nntrain.interop.quantization.integers import (
    LEVEL,
    IntegerAdd,
    IntegerConvolve,
    IntegerDense,
    IntegerMean,
    IntegerPool,
    Product,
)
from nntrain.ops.window import CHANNELS_LAST, Window

_ADD_HEADROOM = 2**20
"""Both operands of a sum are multiplied by this before they are rescaled."""


@dataclass(frozen=True)
class Routine(Op):
    """For each sample: `function(*inputs, result, scratch, *numbers)`."""

    function: str
    result: Spec
    numbers: tuple[int, ...] = ()
    scratch: int = 0
    """In bytes. With none, the function has no such parameter."""
    in_place: tuple[int, ...] = ()
    multiply_adds: int = 0

    def results(self, *_: Spec) -> Spec:
        return self.result

    def flops(self, *_: Spec) -> int:
        return 2 * self.multiply_adds


def _needs(machine: Machine, op: Routine, *_: Spec) -> Needs:
    return Needs({"bytes": Spec.of((op.scratch,), LEVEL)} if op.scratch else {}, op.in_place)


@writes(Routine, _needs)
def _call(k: Kernel, op: Routine, *operands: Operand) -> None:
    for pointers in k.each((BATCH,), *(x for x in operands if x.spec.per_sample)):
        arguments = [pointers.pop(0) if x.spec.per_sample else x.start for x in operands]
        k.code.add(Call(op.function, [*arguments, *op.numbers]))


def with_routines(graph: Graph, frozen: Mapping[str, Array]) -> Graph:
    """Run in integers all that the model rounds, where its weights are frozen."""
    return to_integers(graph, frozen).rewrite(_routine)


def _routine(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    match node.op:
        case IntegerConvolve() as op:
            x = inputs[0].contiguous(CHANNELS_LAST)
            return _product(op, x, x.shape[1:], op.window, op.groups, node)
        case IntegerDense() as op:  # Its rows are the pixels of a 1x1 convolution.
            x = inputs[0].contiguous()
            image = (x.shape[-1], 1, x.spec.size // x.shape[-1])
            return _product(op, x, image, Window((1, 1)), 1, node)
        case IntegerPool(window, kind):
            x = inputs[0].contiguous(CHANNELS_LAST)
            routine = Routine("pool_levels", node.outputs[0].spec, (int(kind == "max"),))
            return routine(x, _layer(x.shape[1:], x.shape[1], window, 1))
        case IntegerAdd() as op:
            return _add(op, *inputs)
        case IntegerMean() as op:
            return _mean(op, inputs[0]).contiguous(node.outputs[0].spec.order)
    return None


def _fixed_point(factor: float) -> tuple[int, int]:
    """A multiplier in Q31 from 1/2 to 1, and a shift to the right, as TFLite derives them."""
    fraction, exponent = math.frexp(factor)
    if (multiplier := int(fraction * 2**31 + 0.5)) == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return (multiplier, -exponent) if exponent >= -31 else (0, 0)


def _rescaling(multiplier: int, shift: int, once: bool = False) -> tuple[int, int]:
    """The arguments of the kernels' `rescale`. Without a shift, there is no second rounding."""
    return multiplier, -max(31 + shift, 1) if once or shift <= 0 else shift


def _layer(image: Shape, filters: int, window: Window, groups: int, *rest: int) -> Value:
    """The members of the struct `layer`. `rest` are the last six, or else those are 0."""
    channels, height, width = image
    (top, _), (left, _) = window.padding
    sizes = (height, width, channels, *window.positions(image), filters, groups)
    steps = (*window.size, *window.stride, *window.dilation, top, left)
    return constant([*sizes, *steps, *(rest or [0] * 6)], np.int32)


def _array(x: Value) -> Array:
    assert isinstance(x.node.op, Constant)
    return x.node.op.array


def _product(op: Product, x: Value, image: Shape, window: Window, groups: int, node: Node) -> Value:
    weights, scales, bias = map(_array, node.inputs[1:])
    result, filters = node.outputs[0].spec, len(weights)
    rows = weights.reshape(filters, -1)
    is_packed = bool(rows.min() >= -8 and rows.max() <= 7)
    (top, _), (left, _) = window.padding
    # A pixel is written once no later window reads that place. The kernel takes two at a time.
    in_place = result.shape == x.shape and window.stride == (1, 1) and x.spec.size > filters
    slots = (top * image[2] + left + 2) * in_place
    if groups == 1 and window.size == image[1:] and window == Window(window.size, window.stride):
        function, packed = "dense_levels", _by_two_filters(rows, 1, is_packed, (0, 1, 2, 3))
        columns = 0
    elif groups == filters == image[0] and filters % 4 == 0:
        function, packed = "depthwise_levels", _by_four_channels(rows, is_packed)
        columns = filters + 8 * window.cells
    else:
        function, packed = "convolve_levels", _by_two_filters(rows, groups, is_packed, (0, 2, 1, 3))
        columns = 4 * (rows.shape[1] + -rows.shape[1] % 4)
    factors = op.source.scale * scales.astype(np.float64) / op.target.scale
    once = isinstance(op, IntegerDense)  # LiteRT rounds all other ops twice.
    table = [
        (term, *_rescaling(*_fixed_point(factor), once))
        for term, factor in zip(bias.tolist(), factors)
    ]
    rest = (op.source.zero, op.target.zero, *op.target.limits(op.clamp), is_packed, slots)
    routine = Routine(
        function,
        result,
        scratch=columns + slots * filters,
        in_place=(0,) * in_place,
        multiply_adds=result.size * rows.shape[1],
    )
    layer = _layer(image, filters, window, groups, *rest)
    return routine(x, layer, constant(packed.ravel(), LEVEL), constant(np.ravel(table), np.int32))


def _nibbles(upper: Array, lower: Array) -> Array:
    return upper << 4 | lower & 15


def _by_two_filters(rows: Array, groups: int, is_packed: bool, order: Shape) -> Array:
    """Two filters alternate, four weights at a time in `order`. Zeros fill up groups and rows."""
    grouped = rows.view(LEVEL).reshape(groups, -1, rows.shape[1])
    grouped = np.pad(grouped, [(0, 0), (0, grouped.shape[1] % 2), (0, -rows.shape[1] % 4)])
    pairs = grouped.reshape(-1, 2, grouped.shape[2] // 4, 4)[..., order]
    return _nibbles(pairs[:, 0], pairs[:, 1]) if is_packed else pairs.swapaxes(1, 2)


def _by_four_channels(rows: Array, is_packed: bool) -> Array:
    fours = rows.view(LEVEL).reshape(-1, 4, rows.shape[1]).swapaxes(1, 2)
    return _nibbles(fours[..., :2], fours[..., 2:]) if is_packed else fours


def _add(op: IntegerAdd, a: Value, b: Value) -> Value:
    common = 2 * max(grid.scale for grid in op.sources)
    rows = [(x.zero, x.scale / common) for x in op.sources]
    rows.append((op.target.zero, common / (_ADD_HEADROOM * op.target.scale)))
    table = [(zero, *_rescaling(*_fixed_point(factor))) for zero, factor in rows]
    numbers = (a.spec.size, *op.target.limits(op.clamp))
    routine = Routine("add_levels", a.spec.like(), numbers, in_place=(0, 1))
    return routine(a, b, constant(np.ravel(table), np.int32))


def _mean(op: IntegerMean, x: Value) -> Value:
    kept = [axis for axis in range(1, x.ndim) if axis not in op.axes]
    order = (0, *op.axes, *kept)
    result = Spec.of(op.results(x.spec).shape, LEVEL, order)
    count = x.spec.size // result.size
    # TFLite divides the multiplier by the count, with as many bits as there is room for.
    multiplier, shift = _fixed_point(op.source.scale / op.target.scale)
    bits = min(count.bit_length() - 1, 31 - shift)
    row = (-op.source.zero * count, *_rescaling((multiplier << bits) // count, shift + bits))
    routine = Routine("mean_levels", result, (count, result.size, op.target.zero))
    return routine(x.contiguous(order), constant(row, np.int32))
