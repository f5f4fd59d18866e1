"""The mean and variance of a batch, in one meeting of the lanes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.graph import Array, Call, Op, Spec, Value, sample_count
from nntrain.graph.kernels import scalar, total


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

    Squares in float32 would miss the variance of 100 ± 0.1 by 27%. So a tile squares the deviations
    from its own mean, and only its small results are widened.
    """

    axes: tuple[int, ...]
    results = ("sums", "squares")

    def buffers(self, x: Spec) -> dict[str, Spec]:
        small = x.reduced(*self.axes)
        wide = small.like(dtype=np.float64)
        return {"sums": wide, "squares": wide, "small": small, "deviations": x.like()}

    def calls(
        self, x: Array, *, sums: Array, squares: Array, small: Array, deviations: Array
    ) -> Iterator[Call]:
        count = x.size // small.size
        yield total(x, self.axes, small)
        yield partial(np.divide, small, scalar(count, small), small)
        yield partial(np.multiply, small, scalar(count, sums), sums)
        yield partial(np.multiply, small, sums, squares)
        yield partial(np.subtract, x, small, deviations)
        yield partial(np.square, deviations, deviations)
        yield total(deviations, self.axes, small)
        yield partial(np.add, squares, small, squares)

    def grad(self, dy: tuple[Value, Value], y: tuple[Value, Value], x: Value) -> tuple[Value]:
        of_sums, of_squares = (d or value.full(0) for d, value in zip(dy, y))
        return (x * (of_squares * 2).astype(x.dtype) + of_sums.astype(x.dtype),)
