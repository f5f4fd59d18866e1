"""The statistics of a batch, and sums of squares in float64."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from nntrain.graph import Op, Spec, Value, sample_count


def _count(x: Value, axes: tuple[int, ...], mask: Value | None, dtype: DTypeLike) -> Value:
    """The number of values on `axes` that are not padding, or 1 if there is none."""
    if mask is None:
        return sample_count(dtype) * math.prod(x.shape[axis] for axis in axes[1:])
    repeats = math.prod(x.shape[axis] // mask.shape[axis] for axis in axes)
    return (mask.sum(axes, keepdims=True) * repeats).map(np.maximum, 1)


def batch_moments(
    x: Value, axes: tuple[int, ...], mask: Value | None = None
) -> tuple[Value, Value]:
    """The mean and the biased variance over `axes`, which start with the batch and are kept.

    Steps where `mask` is 0 are left out.
    """
    if mask:
        count = _count(x, axes, mask, x.dtype)
        mean = (x * mask).sum(axes, keepdims=True) / count
        return mean, (((x - mean) * mask) ** 2).sum(axes, keepdims=True) / count
    sums, squares = Moments(axes).apply(x.dense())
    count = _count(x, axes, None, np.float64)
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


@dataclass(frozen=True)
class BatchStandardize(Op):
    """(x - mean) · factor, with zeros where an optional mask has them.

    Its gradient reads only its result, which loses little in 16 bits, whatever the mean of `x`.
    """

    axes: tuple[int, ...]
    """Those that the mean and the factor were computed over. If they are fixed, there are none."""

    def results(self, x: Spec, *_: Spec) -> Spec:
        return x.like()

    def decompose(self, x: Value, mean: Value, factor: Value, mask: Value | None = None) -> Value:
        y = (x - mean) * factor
        return y * mask if mask else y

    def grad(
        self, dy: Value, y: Value, x: Value, mean: Value, factor: Value, *masks: Value
    ) -> tuple[Value | None, ...]:
        """That of `x` includes its way through the mean and the factor."""
        mask = masks[0] if masks else None
        dx = dy = dy * mask if mask else dy
        if self.axes:
            count = _count(x, self.axes, mask, x.dtype)
            # A rounded y has a small mean. Left in, it would add a constant to the gradient, which
            # the layer before multiplies by the mean of its own input.
            of_dy, of_y, of_both = (
                z.sum(self.axes, keepdims=True) / count for z in (dy, y, dy * y)
            )
            slope = of_both - of_dy * of_y
            through_statistics = y * slope + (of_dy - of_y * slope)
            dx = dy - (through_statistics * mask if mask else through_statistics)
        return dx * factor, None, None, *(None for _ in masks)


class SquaredNorm(Op):
    """Σx² of a flat array, in float64, where the squares of float32 values cannot overflow."""

    def results(self, x: Spec) -> Spec:
        return Spec.of((), np.float64)

    def decompose(self, x: Value) -> Value:
        return (x.astype(np.float64) ** 2).sum()
