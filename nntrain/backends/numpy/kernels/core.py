"""The primitives behind a value's operators."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import BUFFER, fill, product, reshaped, rows_at_once, total
from nntrain.backends.numpy.registry import Selection, kernel, selects
from nntrain.graph import Array, Copy, Extreme, Map, MatMul, Op, Outer, Pad, Shape, Spec, Sum, Value
from nntrain.ops.dense import LARGE_MATRIX


@kernel(Copy)
def _copy(op: Copy, x: Array, out: Array) -> Iterator[Call]:
    yield partial(np.copyto, out, x, "unsafe")


@kernel(Pad)
def _pad(op: Pad, x: Array, out: Array) -> Iterator[Call]:
    yield fill(out, op.value)
    yield partial(np.copyto, out[tuple(op.inside(x.shape))], x)


@kernel(Map, in_place=True)
def _map(op: Map, *arrays: Array) -> Iterator[Call]:
    if op.ufunc in (np.maximum, np.minimum):  # These two want a keyword, which is slower to pass.
        yield partial(op.ufunc, *arrays[:-1], out=arrays[-1])
    else:
        yield partial(op.ufunc, *arrays)


@selects(Map)
def _with_long_rows(selection: Selection, op: Map, results: tuple[Value], *inputs: Value) -> Value:
    (y,), batch = results, selection.target.batch
    return op(*(_repeated(x, y, batch) for x in inputs)).contiguous(y.spec.order)


def _repeated(x: Value, y: Value, batch: int) -> Value:
    """A shared operand of `y`, repeated until NumPy meets it in rows long enough to be fast."""
    if x.spec.per_sample or x.spec.size == 1:
        return x
    shape, row = [1] * (y.ndim - x.ndim) + list(x.shape), 1
    for axis in reversed(y.spec.order[1:]):
        if row >= BUFFER or row * y.shape[axis] > 16 * BUFFER:
            break
        shape[axis], row = y.shape[axis], row * y.shape[axis]
    if 4 * math.prod(shape) > batch * y.spec.size:
        return x
    return x.broadcast_to(tuple(shape)).contiguous(y.spec.order)


@kernel(Sum)
def _sum(op: Sum, x: Array, out: Array) -> Iterator[Call]:
    yield total(x, op.axes, out)


@kernel(Extreme)
def _extreme(op: Extreme, x: Array, out: Array) -> Iterator[Call]:
    yield partial(op.ufunc.reduce, x, op.axes, out=out, keepdims=True)


@kernel(MatMul)
def matmul(op: MatMul, a: Array, b: Array, out: Array) -> Iterator[Call]:
    if b.ndim == 2 and a.flags.c_contiguous and op.order is None:
        a, out = reshaped(a, -1, a.shape[-1]), reshaped(out, -1, out.shape[-1])
    elif b.ndim == 2 and a.size == len(a) * a.shape[-1]:
        a, out = reshaped(a, len(a), -1), reshaped(out, len(a), -1)
    yield from product(a, b, out)


@kernel(Outer)
def _outer(op: Outer, a: Array, b: Array, out: Array) -> Iterator[Call]:
    yield from product(reshaped(a, -1, len(out)).T, reshaped(b, -1, b.shape[-1]), out)


@selects(MatMul)
def _without_packing(
    selection: Selection, op: MatMul, _: object, x: Value, weights: Value
) -> Value | None:
    """Arrange a product with a matrix of weights so that BLAS need not pack the matrix."""
    if weights.ndim > 2:
        return None
    rows = selection.target.batch * x.spec.size // x.shape[-1]
    if copying_pays(rows, weights.shape):
        return op(x, weights.contiguous())
    rows = -(-rows // selection.target.threads)
    by_unit = weights.spec.strides[0] == 1 and weights.spec.size >= LARGE_MATRIX
    if by_unit and 16 <= rows <= 128 and rows_at_once(weights.shape[0], rows):
        return TransposedMatMul()(x, weights)
    return None


def copying_pays(rows: int, weights: Shape) -> bool:
    """Whether to copy a matrix by rows first, so that BLAS can use it without packing it."""
    return rows >= 256 and rows_at_once(weights[0], weights[1]) > 0


class TransposedMatMul(Op):
    """`x @ w` as `(w.T @ x.T).T`: the samples stay in the cache while the weights stream by."""

    def results(self, x: Spec, weights: Spec) -> Spec:
        return Spec.of((*x.shape[:-1], weights.shape[1]), x.dtype)

    def flops(self, x: Spec, weights: Spec) -> int:
        return 2 * x.size * weights.shape[1]


@kernel(
    TransposedMatMul,
    scratch=lambda op, x, w: {"x_t": Spec.of(x.shape, x.dtype), "out_t": op.results(x, w)},
)
def _transposed_matmul(
    op: TransposedMatMul, x: Array, weights: Array, out: Array, *, x_t: Array, out_t: Array
) -> Iterator[Call]:
    x, out = reshaped(x, -1, len(weights)), reshaped(out, -1, out.shape[-1])
    if not rows_at_once(len(weights), len(x)):
        yield from product(x, weights, out)
        return
    x_t, out_t = (reshaped(each, -1, len(x)) for each in (x_t, out_t))
    yield partial(np.copyto, x_t, x.T)
    yield from product(weights.T, x_t, out_t)
    yield partial(np.copyto, out, out_t.T)
