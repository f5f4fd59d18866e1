"""Constant folding: operators that accept constants as well as tensors.

Given a tensor, they add layers through `ops`. Given only constants, as in the arithmetic that files
do on shapes, they compute the result at once. A constant that is only reshaped keeps its key, and
so can still train; any other result is a new constant that does not train.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nntrain.graph import Array, Shape
from nntrain.interop.importing import ops
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.tensors import Const, Operand

MAX_FOLDED_SIZE = 2**25
"""The most elements that folding may create. A few bytes of a file could ask for any number."""
_MAX_SHAPE_SIZE = 8
"""A constant with more elements than this is taken for a weight, and not for a shape."""

ARITHMETIC: dict[str, np.ufunc] = {
    ufunc.__name__: ufunc
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum)
}


def checked_shape(shape: Sequence[int], inputs: Iterable[Operand | None]) -> Shape:
    """Refuse a result that is larger than both the limit and the largest constant input."""
    limit = max([MAX_FOLDED_SIZE, *(x.array.size for x in inputs if isinstance(x, Const))])
    if math.prod(shape) > limit:
        raise ValueError(f"it would make a constant of the shape {tuple(shape)}")
    return tuple(shape)


def elementwise(function: Callable[..., Array], operands: Sequence[Const]) -> Array:
    checked_shape(np.broadcast_shapes(*(x.shape for x in operands)), operands)
    return np.asarray(function(*(x.array for x in operands)))


def arithmetic(b: Builder, kind: str, operands: Sequence[Operand]) -> Operand:
    """Combine any number of operands from left to right, as `ops.arithmetic` combines two."""

    def combine(x: Operand, y: Operand) -> Operand:
        if not (isinstance(x, Const) and isinstance(y, Const)):
            return ops.arithmetic(b, kind, x, y)
        if max(x.array.size, y.array.size) > _MAX_SHAPE_SIZE:
            raise UnsupportedError("arithmetic on weights")
        return Const(elementwise(ARITHMETIC[kind], [x, y]).astype(np.result_type(x.array, y.array)))

    return functools.reduce(combine, operands)


def reshape(b: Builder, x: Operand, shape: Sequence[int]) -> Operand:
    return x.reshape(*shape) if isinstance(x, Const) else ops.reshape(b, x, shape)


def zeros_copied(shape: Sequence[int], x: Operand) -> list[int]:
    """Resolve the target of a reshape in which 0 stands for the input's size along that axis."""
    return [size or x.shape[axis] for axis, size in enumerate(shape)]


def flatten(b: Builder, x: Operand, axis: int) -> Operand:
    """Reshape to a matrix whose rows are the axes before `axis`."""
    return reshape(b, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def matmul_operand(x: Operand, transposed: bool) -> Operand:
    """Swap the last two axes if asked. A constant that is a stack of one matrix becomes 2-D."""
    if isinstance(x, Const) and set(x.shape[:-2]) == {1}:
        x = x.reshape(*x.shape[-2:])
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if transposed else x


def concat(b: Builder, parts: Sequence[Operand], axis: int) -> Operand:
    arrays = [part.array for part in parts if isinstance(part, Const)]
    if len(arrays) < len(parts):
        return ops.concat(b, parts, axis)
    checked_shape([sum(array.size for array in arrays)], parts)
    return Const(np.concatenate(arrays, axis))


def stack(b: Builder, parts: Sequence[Operand], axis: int) -> Operand:
    return concat(b, [part.unsqueeze(axis) for part in parts], axis)


def gather(b: Builder, data: Operand, indices: Operand, axis: int) -> Operand:
    """As `numpy.take`. Computed indices can only select the rows of a table, as an embedding."""
    if not isinstance(indices, Const):
        if not isinstance(data, Const) or data.ndim != 2 or axis not in (0, -2):
            raise UnsupportedError("computed indices into anything but the rows of a table")
        return ops.embedding(b, indices, data)
    if not isinstance(data, Const):
        return ops.take(b, data, indices.array, axis)
    checked_shape([data.array.size // data.shape[axis], indices.array.size], [data, indices])
    return Const(np.asarray(data.array.take(indices.array, axis)))


def sliced(b: Builder, x: Operand, spans: Iterable[tuple[int, slice]]) -> Operand:
    """Apply a Python slice along each of the given axes."""
    for axis, span in spans:
        if isinstance(x, Const):
            x = Const(x.array.swapaxes(0, axis)[span].swapaxes(0, axis))
        else:
            x = ops.slice(b, x, axis, span.start, span.stop, 1 if span.step is None else span.step)
    return x


def sized_slice(
    b: Builder, x: Operand, axes: Iterable[int], starts: Iterable[int], sizes: Iterable[int]
) -> Operand:
    """As TensorFlow's `slice`, where a negative size takes the rest of the axis."""
    spans = (slice(start, None if size < 0 else start + size) for start, size in zip(starts, sizes))
    return sliced(b, x, zip(axes, spans))


def strided_slice(
    b: Builder,
    x: Operand,
    bounds: Iterable[tuple[int, int, int, int]],
    begin_mask: int,
    end_mask: int,
    shrink_mask: int,
) -> Operand:
    """As TensorFlow's `strided_slice`. Each of `bounds` is an axis, a start, a stop and a step."""
    dropped = []
    for axis, start, stop, step in bounds:
        bit = 1 << axis % x.ndim
        if shrink_mask & bit:
            span = slice(start, start + 1 or None)
            dropped.append(axis)
        else:
            span = slice(
                None if begin_mask & bit else start, None if end_mask & bit else stop, step
            )
        x = sliced(b, x, [(axis, span)])
    return x.squeeze(*dropped) if dropped else x


def split(
    b: Builder, x: Operand, axis: int, count: int, sizes: Sequence[int] = ()
) -> list[Operand]:
    """Split into parts of the given sizes, of which one may be -1, or into `count` equal parts."""
    total = x.shape[axis]
    sizes = sizes or [math.ceil(total / count)] * count
    sizes = [total - sum(sizes) - 1 if size == -1 else size for size in sizes]
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [sliced(b, x, [(axis, slice(start, stop))]) for start, stop in bounds]
