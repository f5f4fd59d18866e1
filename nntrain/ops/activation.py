"""Non-linear functions whose gradient is simpler or steadier than that of their parts."""

import math
from dataclasses import dataclass

import numpy as np

from nntrain.graph import Op, Spec, Value


class Elementwise(Op):
    """A function of each element of one value."""

    def results(self, x: Spec) -> Spec:
        return x.like()


def clip(x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    """`x` held between two numbers. The gradient on a limit is 0."""
    return Clip(low, high)(x.dense())


def relu(x: Value) -> Value:
    return clip(x, 0)


@dataclass(frozen=True)
class Clip(Elementwise):
    low: float
    high: float

    def decompose(self, x: Value) -> Value:
        x = x if self.low == -math.inf else x.map(np.maximum, self.low)
        return x if self.high == math.inf else x.map(np.minimum, self.high)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        inside = y < self.high if self.low == -math.inf else y > self.low
        if math.isfinite(self.low) and math.isfinite(self.high):
            inside = inside.map(np.logical_and, y < self.high)
        return (dy * inside,)


def sigmoid(x: Value) -> Value:
    return Sigmoid()(x)


class Sigmoid(Elementwise):
    def decompose(self, x: Value) -> Value:
        return 1 / ((-x).map(np.exp) + 1)  # An overflow gives infinity, and then the right 0.

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy * ((1 - y) * y),)


def softplus(x: Value) -> Value:
    return Softplus()(x.dense())


class Softplus(Elementwise):
    """ln(1 + exp x)."""

    def decompose(self, x: Value) -> Value:
        tail = (-abs(x)).map(np.exp).map(np.log1p)  # In this form it cannot overflow.
        return relu(x) + tail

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
    def decompose(self, x: Value) -> Value:
        """In float32 it is tanh(x · P(x²)), which is five times as fast as SciPy's function."""
        if x.dtype != np.float32:
            from scipy import special

            return x.map(special.erf)
        square = x**2
        series = square * _ERF[-1]
        for coefficient in reversed(_ERF[1:-1]):
            series = (series + coefficient) * square
        return ((series + _ERF[0]) * x).map(np.tanh)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy * ((-(x**2)).map(np.exp) * (2 / math.sqrt(math.pi))),)


def softmax(x: Value, axis: int = -1, *, flushed: bool = False) -> Value:
    return Softmax(axis % x.ndim, flushed)(x.dense())


@dataclass(frozen=True)
class Softmax(Op):
    axis: int
    flushed: bool = False
    """Probabilities below 1e-22 may become zero, before they turn subnormal in a product."""

    def results(self, x: Spec) -> Spec:
        return x.like()

    def decompose(self, x: Value) -> Value:
        # Softmax ignores a shift, and shifting by the maximum keeps exp finite.
        powers = (x - x.max(self.axis, keepdims=True)).map(np.exp)
        return powers / powers.sum(self.axis, keepdims=True)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return ((dy - (dy * y).sum(self.axis, keepdims=True)) * y,)
