"""Pooling, as a reduction over planes: plane k holds cell k of every window."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.graph import BATCH, Array, Call, Map, Op, Spec, Value
from nntrain.graph.kernels import copy, reshaped
from nntrain.ops.activation import Clip
from nntrain.ops.window import CHANNELS_LAST, Window

_PLANES = (0, 1, 3, 4, 2)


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
    real = np.pad(np.ones((1, 1, *x.shape[2:])), ((0, 0), (0, 0), *window.padding))
    return sums * (1 / np.maximum(window.patches(real).sum((-1, -2)), 1))


def _planes(x: Spec, window: Window) -> Spec:
    return Spec.of((BATCH, window.cells, x.shape[1], *window.positions(x.shape)), x.dtype, _PLANES)


def _as_patches(planes: Array, window: Window) -> Array:
    split = reshaped(planes, len(planes), *window.size, *planes.shape[2:])
    return split.transpose(0, 3, 4, 5, 1, 2)


@dataclass(frozen=True)
class Im2Col(Op):
    """(batch, channel, height, width) to (batch, cell, channel, row, column)."""

    window: Window
    border: float = 0

    def buffers(self, x: Spec) -> dict[str, Spec]:
        scratch = {"canvas": self.window.canvas(x)} if self.window.pads else {}
        return {"out": _planes(x, self.window), **scratch}

    def calls(self, x: Array, *, out: Array, canvas: Array | None = None) -> Iterator[Call]:
        if canvas is not None:
            yield from self.window.paint(x, canvas, self.border)
            x = canvas
        yield copy(self.window.patches(x), _as_patches(out, self.window))

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (unplane(dy, self.window, x.spec),)


def unplane(planes: Value, window: Window, image: Spec) -> Value:
    """Add each plane's cells to the places in an image that they came from."""
    canvas = Col2Im(window, window.canvas(image))(planes)
    for axis, (before, _) in enumerate(window.padding, 2):
        canvas = canvas.slice(axis, before, before + image.shape[axis])
    return canvas


@dataclass(frozen=True)
class Col2Im(Op):
    window: Window
    canvas: Spec

    def buffers(self, planes: Spec) -> dict[str, Spec]:
        return {"out": self.canvas}

    def calls(self, planes: Array, *, out: Array) -> Iterator[Call]:
        yield from self.window.scatter(
            _as_patches(planes, self.window), self.window.patches(out), out
        )


def _ranks(cells: int) -> Array:
    """A number for each plane, falling, so that the greatest among ties marks the first."""
    return np.arange(cells, 0, -1, dtype=np.min_scalar_type(cells)).reshape(-1, 1, 1, 1)


@dataclass(frozen=True)
class MaxPool(Op):
    """Each window's maximum, and which cell won: all that the backward pass needs.

    Flat backgrounds make ties common, so exactly one cell, the first, gets the gradient.
    """

    window: Window
    finds_winner: bool = True
    results = ("out", "winner")

    def without(self, results: Collection[str]) -> "MaxPool":
        return MaxPool(self.window, "winner" not in results)

    def buffers(self, x: Spec) -> dict[str, Spec]:
        scratch = Im2Col(self.window).buffers(x)
        planes, rank = scratch.pop("out"), _ranks(self.window.cells).dtype
        out = Spec.of((BATCH, *planes.shape[2:]), x.dtype, CHANNELS_LAST)
        ties = planes.like(dtype=rank)
        return {
            "out": out,
            "winner": out.like(dtype=rank),
            "planes": planes,
            "ties": ties,
            **scratch,
        }

    def calls(
        self, x: Array, *, out: Array, winner: Array, planes: Array, ties: Array, **scratch: Array
    ) -> Iterator[Call]:
        yield from Im2Col(self.window, -math.inf).calls(x, out=planes, **scratch)
        yield partial(np.maximum.reduce, planes, 1, None, out)
        if not self.finds_winner:
            return
        yield partial(
            np.equal, planes, out[:, None], ties.view(bool) if ties.itemsize == 1 else ties
        )
        yield partial(np.multiply, ties, _ranks(self.window.cells), ties)
        yield partial(np.maximum.reduce, ties, 1, None, winner)

    def grad(self, dy: tuple[Value, None], y: tuple[Value, Value], x: Value) -> tuple[Value]:
        def stacked(image: Value) -> Value:
            return image.contiguous(CHANNELS_LAST).reshape(BATCH, 1, *image.shape[1:])

        planes = Route(self.window.cells)(stacked(dy[0]), stacked(y[1]))
        return (unplane(planes, self.window, x.spec),)


@dataclass(frozen=True)
class Route(Op):
    """Im2Col that hold each gradient in its winner's plane, and zeros in the others."""

    cells: int

    def buffers(self, dy: Spec, winner: Spec) -> dict[str, Spec]:
        out = Spec.of((BATCH, self.cells, *dy.shape[2:]), dy.dtype, _PLANES)
        return {"out": out, "won": out.like(dtype=bool)}

    def calls(self, dy: Array, winner: Array, *, out: Array, won: Array) -> Iterator[Call]:
        yield partial(np.equal, winner, _ranks(self.cells), won)
        yield partial(np.copyto, out, won)
        yield partial(np.multiply, out, dy, out)
