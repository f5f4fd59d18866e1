"""Standardizing rows, with dot products in place of squares and sums."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import (
    reshaped,
    row_of,
    scalar,
)
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array
from nntrain.ops.standardization import Standardize, StandardizeGradient


def _tables(*arrays: Array) -> Iterator[Array]:
    return (reshaped(x, -1, x.shape[-1]) for x in arrays)


def _means(table: Array, out: Array) -> Call:
    width = table.shape[1]
    return partial(np.dot, table, row_of(1 / width, table.dtype, width), out[:, 0])


@kernel(Standardize, in_place=True)
def _standardize(op: Standardize, x: Array, out: Array, factor: Array) -> Iterator[Call]:
    x, out, factor = _tables(x, out, factor)
    width = x.shape[1]
    if op.centred:
        yield _means(x, factor)
        yield partial(np.subtract, x, factor, out)
        x = out
    yield partial(np.vecdot, x, x, factor[:, 0])
    yield partial(np.add, factor, scalar(op.epsilon * width, x), factor)
    yield partial(np.sqrt, factor, factor)
    yield partial(np.divide, scalar(width**0.5, x), factor, factor)
    yield partial(np.multiply, x, factor, out)


@kernel(StandardizeGradient, scratch=lambda op, dy, y, factor: {"mean": factor.like()})
def _standardize_gradient(
    op: StandardizeGradient, dy: Array, y: Array, factor: Array, out: Array, *, mean: Array
) -> Iterator[Call]:
    dy, y, factor, out, mean = _tables(dy, y, factor, out, mean)
    yield partial(np.vecdot, dy, y, mean[:, 0])
    yield partial(np.multiply, mean, scalar(1 / y.shape[1], y), mean)
    yield partial(np.multiply, y, mean, out)
    yield partial(np.subtract, dy, out, out)
    if op.centred:
        yield _means(dy, mean)
        yield partial(np.subtract, out, mean, out)
    yield partial(np.multiply, out, factor, out)
