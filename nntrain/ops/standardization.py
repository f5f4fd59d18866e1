"""Standardizing within each sample: the core of layer, RMS and group normalization."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.graph import BATCH, Array, Call, Op, Spec, Value
from nntrain.graph.kernels import reshaped, row_of, scalar


def standardize(x: Value, axes: Collection[int], epsilon: float, centred: bool = True) -> Value:
    """`x` less its mean over `axes` (if `centred`), over the root of its mean square + epsilon."""
    order = sorted(x.spec.order, key=axes.__contains__)
    width = math.prod(x.shape[axis] for axis in axes)
    rows = x.transpose(*order).contiguous()
    y = Standardize(epsilon, centred)(rows.reshape(BATCH, x.spec.size // width, width))
    return y.reshape(*rows.shape).transpose(*map(order.index, range(x.ndim)))


def _tables(*arrays: Array) -> Iterator[Array]:
    return (reshaped(x, -1, x.shape[-1]) for x in arrays)


def _means(table: Array, out: Array) -> Call:
    width = table.shape[1]
    return partial(np.dot, table, row_of(1 / width, table.dtype, width), out[:, 0])


@dataclass(frozen=True)
class Standardize(Op):
    """Along the last axis. It also gives each row's factor, which the gradient needs."""

    epsilon: float
    centred: bool
    results = ("out", "factor")
    in_place = True

    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like(), "factor": x.reduced(-1)}

    def calls(self, x: Array, *, out: Array, factor: Array) -> Iterator[Call]:
        x, out, factor = _tables(x, out, factor)
        width = x.shape[1]
        if self.centred:
            yield _means(x, factor)
            yield partial(np.subtract, x, factor, out)
            x = out
        yield partial(np.vecdot, x, x, factor[:, 0])
        yield partial(np.add, factor, scalar(self.epsilon * width, x), factor)
        yield partial(np.sqrt, factor, factor)
        yield partial(np.divide, scalar(math.sqrt(width), x), factor, factor)
        yield partial(np.multiply, x, factor, out)

    def grad(self, dy: tuple[Value, None], y: tuple[Value, Value], x: Value) -> tuple[Value]:
        return (StandardizeBack(self.centred)(dy[0].contiguous(), *y),)


@dataclass(frozen=True)
class StandardizeBack(Op):
    """factor · (dy - mean(dy) - y · mean(dy · y))."""

    centred: bool

    def buffers(self, dy: Spec, y: Spec, factor: Spec) -> dict[str, Spec]:
        return {"out": y.like(), "mean": factor.like()}

    def calls(
        self, dy: Array, y: Array, factor: Array, *, out: Array, mean: Array
    ) -> Iterator[Call]:
        dy, y, factor, out, mean = _tables(dy, y, factor, out, mean)
        yield partial(np.vecdot, dy, y, mean[:, 0])
        yield partial(np.multiply, mean, scalar(1 / y.shape[1], y), mean)
        yield partial(np.multiply, y, mean, out)
        yield partial(np.subtract, dy, out, out)
        if self.centred:
            yield _means(dy, mean)
            yield partial(np.subtract, out, mean, out)
        yield partial(np.multiply, out, factor, out)
