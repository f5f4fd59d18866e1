"""Pooling, as a reduction over the cells of im2col."""

import math
from dataclasses import dataclass

import numpy as np

from nntrain.graph import BATCH, Array, Map, Op, Spec, Value, constant
from nntrain.ops.activation import Clip
from nntrain.ops.window import CHANNELS_LAST, COLUMNS_ORDER, Im2Col, Window, col2im


def max_pool(x: Value, window: Window) -> Value:
    # A clip or a shift of whole channels moves no maximum, and is cheaper on the fewer cells after.
    op, inputs = x.node.op, x.node.inputs
    if isinstance(op, Clip):
        return op(max_pool(inputs[0], window))
    if op == Map(np.add) and inputs[0].shape == x.shape and inputs[1].shape[-2:] == (1, 1):
        return MaxPool(window)(inputs[0]) + inputs[1]
    return MaxPool(window)(x)


def average_pool(x: Value, window: Window, *, count_padding: bool = False) -> Value:
    sums = Im2Col(window)(x).sum(1)
    if count_padding or not window.pads:
        return sums * (1 / window.cells)
    return sums * (1 / np.maximum(window.real_cells(x.shape), 1))


def cell_ranks(cells: int) -> Array:
    """A number for each cell, falling, so that the greatest among ties marks the first."""
    return np.arange(cells, 0, -1, dtype=np.min_scalar_type(cells)).reshape(-1, 1, 1, 1)


@dataclass(frozen=True)
class MaxPool(Op):
    """Each window's maximum, and the rank of the cell that won: all that the gradient needs.

    Flat backgrounds make ties common, so exactly one cell, the first, gets the gradient.
    """

    window: Window

    def results(self, x: Spec) -> tuple[Spec, Spec]:
        out = Spec.of((*x.shape[:2], *self.window.positions(x.shape)), x.dtype, CHANNELS_LAST)
        return out, out.like(dtype=cell_ranks(self.window.cells).dtype)

    def decompose(self, x: Value) -> tuple[Value, Value]:
        cells, ranks = Im2Col(self.window, -math.inf)(x), cell_ranks(self.window.cells)
        ties = cells.map(np.equal, cells.max(1, keepdims=True)).astype(ranks.dtype)
        return cells.max(1), (ties * ranks).max(1)

    def grad(self, dy: tuple[Value, None], y: tuple[Value, Value], x: Value) -> tuple[Value]:
        def with_cell_axis(image: Value) -> Value:
            return image.contiguous(CHANNELS_LAST).reshape(BATCH, 1, *image.shape[1:])

        cells = MaxUnpool(self.window.cells)(with_cell_axis(dy[0]), with_cell_axis(y[1]))
        return (col2im(cells, self.window, (x.shape[2], x.shape[3])),)


@dataclass(frozen=True)
class MaxUnpool(Op):
    """The cells of every window, with its gradient in the cell that won and zeros in the others."""

    cells: int

    def results(self, dy: Spec, winner: Spec) -> Spec:
        return Spec.of((BATCH, self.cells, *dy.shape[2:]), dy.dtype, COLUMNS_ORDER)

    def decompose(self, dy: Value, winner: Value) -> Value:
        return dy * winner.map(np.equal, constant(cell_ranks(self.cells), winner.dtype))
