"""The ops that the generator wants in another form than their decomposition."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nntrain.backends.c import winograd
from nntrain.backends.c.formula import is_elementwise
from nntrain.backends.c.fusion import fuse
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.products import PanelProduct, is_product, padded
from nntrain.compiler import Graph, Target, decompose, decompose_function
from nntrain.graph import (
    BATCH,
    Argument,
    Extreme,
    Function,
    Key,
    MatMul,
    Node,
    Op,
    Pad,
    Role,
    Spec,
    Sum,
    Value,
    constant,
)
from nntrain.ops.convolution import Convolution, ConvolveTransposed
from nntrain.ops.in_place import InPlace
from nntrain.ops.indexing import Gather, Indices, ScatterAdd, select
from nntrain.ops.pooling import MaxPool, cell_ranks
from nntrain.ops.random import Uniform
from nntrain.ops.routing import Concat
from nntrain.ops.scan import Scan
from nntrain.ops.statistics import Moments
from nntrain.ops.window import CHANNELS_LAST, Col2Im, Im2Col, Window

_OWN = (Sum, Extreme, Pad, Concat, Gather, ScatterAdd, Indices, Uniform, Im2Col, Col2Im)
_REWRITTEN = (Scan, InPlace, Moments, MaxPool)
_MAX_UNROLLED_CELLS = 16


def supports(node: Node) -> bool:
    return isinstance(node.op, _REWRITTEN) or _has_kernel(node)


def _has_kernel(node: Node) -> bool:
    return is_elementwise(node) or is_product(node.op) or isinstance(node.op, _OWN)


def rewrite(graph: Graph, target: Target, machine: Machine) -> Graph:
    """From supported ops to those that `kernels` writes."""
    graph = graph.rewrite(functools.partial(_select, graph, target, machine))
    graph = decompose(
        graph, lambda node: not isinstance(node.op, Moments | MaxPool) and supports(node)
    )
    return fuse(graph.rewrite(_with_padding_apart))


def _select(
    graph: Graph, target: Target, machine: Machine, node: Node, inputs: tuple[Value, ...]
) -> Value | Sequence[Value] | None:
    match node.op:
        case Convolution():
            return winograd.convolution(node.op, inputs[0], inputs[1], target, machine)
        case Moments():
            return _moments(node, *inputs)
        case MaxPool(window) if window.cells <= _MAX_UNROLLED_CELLS:
            return _max_pool(window, *inputs)
        case Scan():
            return _scan(
                node.op, [bool(graph.readers[y]) for y in node.outputs], inputs, target, machine
            )
        case InPlace(formula):
            return InPlace(decompose_function(formula, _has_kernel)).apply(*inputs)
        case Uniform(seed, stream, width):
            state = np.random.PCG64([seed, stream]).state["state"]
            words = [
                state[key] >> shift & (1 << 64) - 1 for key in ("state", "inc") for shift in (0, 64)
            ]
            return Draw(width).apply(
                *inputs, constant(np.array(words, np.uint64).view(np.int64), np.int64)
            )
    return None


@dataclass(frozen=True)
class Draw(Op):
    """`Uniform` with its seed as an input, so that another seed needs no other library."""

    width: int

    def results(self, position: Spec, seed: Spec) -> Spec:
        return Spec.of((BATCH, self.width), np.float32)


def _moments(node: Node, x: Value) -> Sequence[Value] | None:
    """Each sample sums its deviations from its first value, so only those sums need float64."""
    assert isinstance(node.op, Moments)
    inner = [axis for axis in node.op.axes if x.shape[axis] > 1]
    count, pivot = math.prod(x.shape[axis] for axis in inner), x
    if count < 4:
        return None
    for axis in inner:
        pivot = pivot.slice(axis, 0, 1)
    deviations = x - pivot
    sums = deviations.sum(inner, keepdims=True), (deviations**2).sum(inner, keepdims=True)
    first, second, pivot = (each.astype(np.float64) for each in (*sums, pivot))
    total = first + pivot * count
    parts = total, second + pivot * (first + total)
    return [
        y.sum(0, keepdims=True).contiguous(old.spec.order) for y, old in zip(parts, node.outputs)
    ]


def _max_pool(window: Window, x: Value) -> Sequence[Value]:
    """Each cell of the window is a strided view, so all of it is element-wise."""
    whole, positions = padded(x, window.padding, -math.inf), window.positions(x.shape)
    cells = []
    for corner in np.ndindex(window.size):
        cell = whole
        for n, (index, count) in enumerate(zip(corner, positions)):
            start, step = index * window.dilation[n], window.stride[n]
            cell = cell.slice(2 + n, start, start + (count - 1) * step + 1, step)
        cells.append(cell)
    out, ranks = (
        functools.reduce(lambda a, b: a.map(np.maximum, b), cells),
        cell_ranks(window.cells),
    )
    winner = constant(0, np.int32)
    for cell, rank in zip(reversed(cells), ranks.ravel()[::-1]):
        winner = select(cell.map(np.equal, out), constant(rank, np.int32), winner)
    return out.contiguous(CHANNELS_LAST), winner.astype(ranks.dtype).contiguous(CHANNELS_LAST)


def _with_padding_apart(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """As an op of its own, the padding can fuse with what makes the image."""
    op = node.op
    if isinstance(op, ConvolveTransposed):
        window, y, margins, padding = op.window, inputs[0], [], []
        for n, (before, after) in enumerate(window.padding):
            stride, reach = window.stride[n], window.extent[n] - 1
            first = max(0, (reach - before) // stride)
            margins.append(
                (first, max(0, (op.image[n] - 1 + before) // stride + 1 - y.shape[2 + n]))
            )
            padding.append((before + first * stride, after))
        shifted = replace(window, padding=(padding[0], padding[1]))
        return replace(op, window=shifted)(padded(y, margins), inputs[1])
    if isinstance(op, Convolution | Im2Col):
        x = padded(inputs[0], op.window.padding, op.border if isinstance(op, Im2Col) else 0)
        return replace(op, window=replace(op.window, padding=((0, 0), (0, 0))))(x, *inputs[1:])
    return None


def _scan(
    op: Scan, is_read: Sequence[bool], inputs: Sequence[Value], target: Target, machine: Machine
) -> Sequence[Value]:
    """The loop with its body fused, and without the sequences that nothing reads."""
    stacked, inputs = len(is_read) - op.carries, list(inputs)
    kept = [n for n, read in enumerate(is_read) if read or n >= stacked]
    arguments, panel = list(op.body.arguments), machine.panel

    def with_panels(node: Node, own: tuple[Value, ...]) -> Value | None:
        """A matrix that all steps multiply by is packed once, before the loop."""
        if not (isinstance(node.op, MatMul) and node.inputs[1] in op.body.arguments):
            return None
        (depth, width), n = own[1].shape, op.body.arguments.index(node.inputs[1])
        if machine.width == 1 or width % panel or body.readers[node.inputs[1]] > 1:
            return None
        inputs[n] = inputs[n].reshape(depth, width // panel, panel).swapaxes(0, 1).contiguous()
        return PanelProduct()(own[0], Argument(n, inputs[n].spec)())

    body = Graph({Key(Role.OUTPUT, str(n)): op.body.results[n] for n in kept})
    fused = rewrite(decompose(body.rewrite(with_panels), supports), target, machine)
    for node in fused.nodes:
        if isinstance(node.op, Argument):
            arguments[node.op.index] = node.outputs[0]
    function = Function(tuple(arguments), tuple(fused.outputs.values()))
    results = dict(zip(kept, replace(op, body=function).apply(*inputs)))
    return [results.get(n, results[stacked]) for n in range(len(is_read))]
