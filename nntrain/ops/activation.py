"""Non-linear functions that need a kernel of their own, for speed or for stability."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.graph import Array, Call, Op, Spec, Value
from nntrain.graph.kernels import clamp, flush, scalar, total


class Elementwise(Op):
    """A function of one value without gaps, which it may overwrite."""

    in_place = True

    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like()}


def clip(x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    """`x` held between two numbers. The slope on a limit is 0."""
    return Clip(low, high)(x.dense())


def relu(x: Value) -> Value:
    return clip(x, 0)


@dataclass(frozen=True)
class Clip(Elementwise):
    low: float
    high: float

    def calls(self, x: Array, *, out: Array) -> Iterator[Call]:
        if self.low > -math.inf or self.high == math.inf:
            yield from clamp(np.maximum, x, self.low, out)
            x = out
        if self.high < math.inf:
            yield from clamp(np.minimum, x, self.high, out)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        inside = y < self.high if self.low == -math.inf else y > self.low
        if math.isfinite(self.low) and math.isfinite(self.high):
            inside = inside.map(np.logical_and, y < self.high)
        return (dy * inside,)


def sigmoid(x: Value) -> Value:
    return Sigmoid()(x)


class Sigmoid(Elementwise):
    def calls(self, x: Array, *, out: Array) -> Iterator[Call]:
        one = scalar(1, out)
        yield partial(np.negative, x, out)
        yield partial(np.exp, out, out)  # An overflow gives infinity, and then the right 0.
        yield partial(np.add, out, one, out)
        yield partial(np.divide, one, out, out)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy * ((1 - y) * y),)


def softplus(x: Value) -> Value:
    return Softplus()(x.dense())


class Softplus(Elementwise):
    """ln(1 + exp x), as max(x, 0) + ln(1 + exp -|x|), which cannot overflow."""

    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like(), "tail": x.like()}

    def calls(self, x: Array, *, out: Array, tail: Array) -> Iterator[Call]:
        yield partial(np.absolute, x, tail)
        for function in (np.negative, np.exp, np.log1p):
            yield partial(function, tail, tail)
        yield from clamp(np.maximum, x, 0, out)
        yield partial(np.add, out, tail, out)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy * sigmoid(x),)


_ERF = (
    1.12837971,
    0.102765481,
    -1.84383552e-4,
    -6.25719704e-4,
    8.97126396e-5,
    -5.98569973e-6,
    1.58960769e-7,
)
"""A minimax fit, lowest power first. The error is below 6e-8 for every x."""


def erf(x: Value) -> Value:
    return Erf()(x)


class Erf(Elementwise):
    """In float32 it is tanh(x · P(x²)), which is five times as fast as SciPy's."""

    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like(), "square": x.like(), "series": x.like()}

    def calls(self, x: Array, *, out: Array, square: Array, series: Array) -> Iterator[Call]:
        if x.dtype != np.float32:
            from scipy import special

            yield partial(special.erf, x, out)
            return
        yield partial(np.square, x, square)
        yield partial(np.multiply, square, scalar(_ERF[-1], x), series)
        for power, coefficient in reversed(list(enumerate(_ERF[:-1]))):
            yield partial(np.add, series, scalar(coefficient, x), series)
            yield partial(np.multiply, series, square if power else x, series)
        yield partial(np.tanh, series, out)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy * ((-(x**2)).map(np.exp) * (2 / math.sqrt(math.pi))),)


def softmax(x: Value, axis: int = -1, *, flushed: bool = False) -> Value:
    """`flushed` makes shares below 1e-22 zero, before they turn subnormal in a matrix product."""
    return Softmax(axis % x.ndim, flushed)(x.dense())


@dataclass(frozen=True)
class Softmax(Op):
    axis: int
    flushed: bool = False
    in_place = True

    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like(), "row": x.reduced(self.axis)}

    def calls(self, x: Array, *, out: Array, row: Array) -> Iterator[Call]:
        # Softmax ignores a shift, and shifting by the maximum keeps exp finite.
        yield partial(np.maximum.reduce, x, self.axis, None, row, True)
        yield partial(np.subtract, x, row, out)
        yield partial(np.exp, out, out)
        yield from flush(out) if self.flushed else ()
        yield total(out, [self.axis], row)
        yield partial(np.divide, out, row, out)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return ((dy - (dy * y).sum(self.axis, keepdims=True)) * y,)
