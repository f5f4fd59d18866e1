"""The ops of an integer model, with TFLite's arithmetic. Each writer has its own form of them.

An activation is a uint8 here, as in ONNX. It is 128 more than the int8 that TFLite has for it.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nntrain.graph import BATCH, Op, Spec, Value
from nntrain.ops.indexing import select
from nntrain.ops.window import CHANNELS_LAST, Window

LEVEL = np.dtype(np.uint8)

Clamp = Literal["none", "relu", "relu6"]


class Grid(NamedTuple):
    """An activation's level `q` means (q - zero) · scale."""

    scale: float
    zero: int

    @staticmethod
    def covering(lowest: float, highest: float) -> "Grid":
        scale = float(np.float32((max(highest, 0) - min(lowest, 0)) / 255)) or 1.0
        return Grid(scale, round(-min(lowest, 0) / scale))

    @property
    def int8_zero(self) -> int:
        return self.zero - 128

    def limits(self, clamp: Clamp) -> tuple[int, int]:
        """The lowest and the highest level after an activation."""
        six = self.zero + int(6 / self.scale + 0.5)
        return self.zero * (clamp != "none"), min(six, 255) if clamp == "relu6" else 255


@dataclass(frozen=True)
class Quantize(Op):
    grid: Grid

    def results(self, x: Spec) -> Spec:
        return x.like(dtype=LEVEL)

    def decompose(self, x: Value) -> Value:
        level = (x / self.grid.scale).map(np.rint) + self.grid.zero
        # The mask makes a NaN level 0, as C leaves its cast to an integer undefined.
        held = select(level > 0, level.map(np.minimum, 255), level.full(0))
        return held.astype(np.int32).astype(LEVEL)


@dataclass(frozen=True)
class Dequantize(Op):
    grid: Grid

    def results(self, x: Spec) -> Spec:
        return x.like(dtype=np.float32)

    def decompose(self, x: Value) -> Value:
        return (x.astype(np.float32) - self.grid.zero) * self.grid.scale


@dataclass(frozen=True)
class Product(Op):
    """It takes levels, int8 weights with the outputs on axis 0, their scales, and an int32 bias.

    The bias is counted in the input's scale times the weights'.
    """

    source: Grid
    target: Grid
    clamp: Clamp


class IntegerDense(Product):
    def results(self, x: Spec, weights: Spec, *_: Spec) -> Spec:
        return Spec.of((*x.shape[:-1], weights.shape[0]), LEVEL)


@dataclass(frozen=True)
class IntegerConvolve(Product):
    """Its filters are (outputs, height, width, inputs of a group)."""

    window: Window
    groups: int

    def results(self, x: Spec, filters: Spec, *_: Spec) -> Spec:
        shape = (BATCH, filters.shape[0], *self.window.positions(x.shape))
        return Spec.of(shape, LEVEL, CHANNELS_LAST)


@dataclass(frozen=True)
class IntegerAdd(Op):
    """The sum of two activations of the same shape and layout."""

    sources: tuple[Grid, Grid]
    target: Grid
    clamp: Clamp

    def results(self, a: Spec, b: Spec) -> Spec:
        return a.like()


@dataclass(frozen=True)
class IntegerPool(Op):
    """The maximum or the mean of each window's real cells. It keeps its input's grid."""

    window: Window
    kind: Literal["max", "average"]

    def results(self, x: Spec) -> Spec:
        return Spec.of((*x.shape[:2], *self.window.positions(x.shape)), LEVEL, CHANNELS_LAST)


@dataclass(frozen=True)
class IntegerMean(Op):
    axes: tuple[int, ...]
    source: Grid
    target: Grid

    def results(self, x: Spec) -> Spec:
        return x.reduced(*self.axes)
