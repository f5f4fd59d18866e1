"""Sums and sums of squares, in float64."""

import math
from dataclasses import dataclass

import numpy as np

from nntrain.graph import Op, Spec, Value, sample_count


def batch_moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """The mean and the biased variance over `axes`, which start with the batch and are kept."""
    sums, squares = Moments(axes).apply(x.dense())
    count = sample_count(np.float64) * math.prod(x.shape[axis] for axis in axes[1:])
    mean = sums / count
    variance = (squares / count - mean**2).map(np.maximum, 0)
    return mean.astype(x.dtype), variance.astype(x.dtype)


@dataclass(frozen=True)
class Moments(Op):
    """Σx and Σx² in float64, so that tiles simply add up.

    Squares in float32 would miss the variance of 100 ± 0.1 by 27%.
    """

    axes: tuple[int, ...]

    def results(self, x: Spec) -> tuple[Spec, Spec]:
        sums = x.reduced(*self.axes).like(dtype=np.float64)
        return sums, sums

    def decompose(self, x: Value) -> tuple[Value, Value]:
        wide = x.astype(np.float64)
        return wide.sum(self.axes, keepdims=True), (wide**2).sum(self.axes, keepdims=True)

    def grad(self, dy: tuple[Value, Value], y: tuple[Value, Value], x: Value) -> tuple[Value]:
        of_sums, of_squares = (d or value.full(0) for d, value in zip(dy, y))
        return (x * (of_squares * 2).astype(x.dtype) + of_sums.astype(x.dtype),)


class SquaredNorm(Op):
    """Σx² of a flat array, in float64, where the squares of float32 values cannot overflow."""

    def results(self, x: Spec) -> Spec:
        return Spec.of((), np.float64)

    def decompose(self, x: Value) -> Value:
        return (x.astype(np.float64) ** 2).sum()
