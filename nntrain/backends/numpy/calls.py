"""The fastest known way to ask NumPy for a fill, a sum or a matrix product, given the arrays."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.blas import small_product
from nntrain.graph import Array

BUFFER = 2048
"""The size that workers give NumPy's buffer. Rows that are broadcast go through it if shorter."""
ROW = 4 * BUFFER


def scalar(value: float, like: Array) -> Array:
    """A number as an array, which a call takes faster than a Python float."""
    return np.array(value, like.dtype)


@functools.cache
def _row(value: float, dtype: np.dtype[Any], length: int) -> Array:
    return np.full(length, value, dtype)


def row_of(value: float, dtype: np.dtype[Any], length: int) -> Array:
    """A vector of one number, shared by all who ask; never write to it."""
    return _row(value, dtype, max(ROW, 1 << (length - 1).bit_length()))[:length]


def memory_order(x: Array) -> list[int]:
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def reshaped(x: Array, *shape: int) -> Array:
    """A view. A copy would go stale after binding, so it raises instead."""
    return x.reshape(shape, copy=False)


def flat(x: Array) -> Array:
    """The elements of an array without gaps, as they lie in memory."""
    return reshaped(x.transpose(memory_order(x)), -1)


def fill(x: Array, value: float = 0) -> Call:
    ordered = x.transpose(memory_order(x))
    if value == 0 and x.ndim and ordered.strides[-1] == x.itemsize:
        return partial(ordered.view(np.uint8).fill, 0)  # A memset: three times as fast.
    return partial(x.fill, value)


def copy(source: Array, out: Array) -> Call:
    """For strided arrays of one type and shape. A short run that both share moves as one item."""
    order = [axis for axis in memory_order(out) if out.shape[axis] > 1]
    outer, run = len(order), out.itemsize
    while outer and source.strides[order[outer - 1]] == out.strides[order[outer - 1]] == run:
        outer -= 1
        run *= out.shape[order[outer]]
    if not out.itemsize < run <= 256:
        return partial(np.copyto, out, source)
    order += [axis for axis in range(out.ndim) if axis not in order]
    shape = [out.shape[axis] for axis in order[:outer]]
    target, items = (
        reshaped(x.transpose(order), *shape, -1).view(f"V{run}") for x in (out, source)
    )
    return partial(np.copyto, target, items)


def clamp(ufunc: np.ufunc, x: Array, limit: float, out: Array) -> Iterator[Call]:
    """`maximum` or `minimum` with a number, which NumPy vectorizes only if it comes as a row."""
    x, out = flat(x), flat(out)
    whole = x.size - x.size % ROW
    for part, width in ((slice(whole), ROW), (slice(whole, None), x.size - whole)):
        if x[part].size:
            limits = row_of(limit, x.dtype, width)
            yield partial(
                ufunc, reshaped(x[part], -1, width), limits, out=reshaped(out[part], -1, width)
            )


def total(x: Array, axes: Collection[int], out: Array) -> Call:
    """The sum over `axes`, into an `out` that has them with size 1.

    Where the axes are neighbours in memory it is a product with ones, several times faster than
    `add.reduce` when either side is short.
    """
    order = [axis for axis in memory_order(x) if x.shape[axis] > 1]
    runs = [(summed, list(run)) for summed, run in itertools.groupby(order, axes.__contains__)]
    rest = [axis for axis in range(x.ndim) if axis not in order]
    source, target = x.transpose(order + rest), out.transpose(order + rest)
    dense = source.flags.c_contiguous and target.flags.c_contiguous
    if not dense or x.dtype.kind != "f" or sum(summed for summed, _ in runs) != 1:
        return partial(np.add.reduce, x, tuple(axes), None, out, True)
    sizes = [math.prod(x.shape[axis] for axis in run) for _, run in runs]
    before, count, after = [*([1] if runs[0][0] else []), *sizes, 1][:3]
    ones = row_of(1, x.dtype, count)
    if after == 1:
        return partial(np.dot, source.reshape(before, count), ones, target.reshape(before))
    if before == 1:
        return partial(np.dot, ones, source.reshape(count, after), target.reshape(after))
    return partial(
        np.matmul, ones, source.reshape(before, count, after), target.reshape(before, after)
    )


def flush(x: Array) -> Iterator[Call]:
    """Round what is nearly too small to square to zero: subnormal arithmetic is 40 times slower."""
    pivot = scalar(1e4 * math.sqrt(np.finfo(x.dtype).tiny), x)
    yield partial(np.add, x, pivot, x)
    yield partial(np.subtract, x, pivot, x)


def rows_at_once(depth: int, width: int) -> int:
    """The most rows that times a (depth, width) matrix make a small product; 0 if too few do."""
    rows = small_product() // (depth * width)
    # The kernel is slow on a few columns beyond its vectors of 16.
    return rows if rows >= 8 and not 0 < width % 16 <= 8 else 0


def product(a: Array, b: Array, out: Array) -> Iterator[Call]:
    """`out = a @ b` over the last two axes, as a stack of small products where that is faster."""
    (rows, depth), width = a.shape[-2:], b.shape[-1]
    by_rows = b.strides[-1] == b.itemsize and width >= 16
    columns = small_product() // (rows * depth)
    if depth == 1:  # NumPy's matmul has only a slow loop for outer products.
        yield partial(np.multiply, a, b, out)
    elif width <= columns or out.strides[-1] != out.itemsize:
        yield partial(np.matmul, a, b, out)
    elif by_rows and (most := rows_at_once(depth, width)) and _stay_cached(a, b):
        for part, size in _blocks(rows, most, 6):
            a_blocks, out_blocks = (_stack(x[..., part, :], size) for x in (a, out))
            yield partial(np.matmul, a_blocks, b[..., None, :, :], out_blocks)
    elif (by_rows and columns >= 256) or (1 < rows < 16 <= columns):
        # A small `a` stays in the cache while `b` streams by; packing `b` would cost the most.
        most = min(columns, 1024 if depth < 256 and by_rows else 64)
        for part, size in _blocks(width, most - most % 16, 16):
            b_blocks, out_blocks = (_stack(x[..., part].mT, size).mT for x in (b, out))
            yield partial(np.matmul, a[..., None, :, :], b_blocks, out_blocks)
    else:
        yield partial(np.matmul, a, b, out)


def _stay_cached(a: Array, b: Array) -> bool:
    """Whether long strides along the depth leave the operands fast to read again and again."""
    depth = a.shape[-1]
    return depth <= 128 or depth * max(a.strides[-1], b.strides[-2]) <= 1 << 19


def _blocks(total: int, most: int, grain: int) -> Iterator[tuple[slice, int]]:
    """Slices of `total`, each made of equal blocks: one slice if some large block divides it."""
    sizes = range(min(most, total), max(most // 2, grain - 1), -1)
    even = (n for n in sizes if total % n == 0 and (grain < 16 or n % grain == 0))
    size = next(even, min(total, most - most % grain))
    whole = total - total % size
    yield slice(whole), size
    if whole < total:
        yield slice(whole, total), total - whole


def _stack(x: Array, rows: int) -> Array:
    return reshaped(x, *x.shape[:-2], -1, rows, x.shape[-1])
