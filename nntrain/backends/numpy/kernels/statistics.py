"""Sums and sums of squares, with as little float64 arithmetic as gives its precision."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import (
    scalar,
    total,
)
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array
from nntrain.ops.statistics import Moments, SquaredNorm


@kernel(Moments, scratch=lambda op, x: {"small": x.reduced(*op.axes), "deviations": x.like()})
def _moments(
    op: Moments, x: Array, sums: Array, squares: Array, *, small: Array, deviations: Array
) -> Iterator[Call]:
    """A tile squares the deviations from its own mean, and only its small results are widened."""
    count = x.size // small.size
    yield total(x, op.axes, small)
    yield partial(np.divide, small, scalar(count, small), small)
    yield partial(np.multiply, small, scalar(count, sums), sums)
    yield partial(np.multiply, small, sums, squares)
    yield partial(np.subtract, x, small, deviations)
    yield partial(np.square, deviations, deviations)
    yield total(deviations, op.axes, small)
    yield partial(np.add, squares, small, squares)


@kernel(SquaredNorm)
def _squared_norm(op: SquaredNorm, x: Array, out: Array) -> Iterator[Call]:
    def add_squares() -> None:
        # The product is the quickest pass, but an exploding gradient can overflow it.
        squares = np.dot(x, x)
        out[()] = squares if squares < np.inf else np.einsum("i,i", x, x, dtype=np.float64)

    yield add_squares
