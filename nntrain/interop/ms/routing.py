"""The operators that rearrange, join and cut. On constants, they are worked out at once."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nntrain.interop.importing import Const, Tensor, UnsupportedError, ops
from nntrain.interop.ms.steps import Step, chosen

Value = Tensor | Const


def _reshape(s: Step) -> Value:
    x = s.input(0)
    shape = [size or x.shape[axis] for axis, size in enumerate(s.integers(1))]
    return x.reshape(*shape) if isinstance(x, Const) else ops.reshape(s.b, x, shape)


def _flatten(s: Step) -> Tensor:
    shape = s.x.shape
    return ops.reshape(s.b, s.x, (math.prod(shape[: s.f.axis]), math.prod(shape[s.f.axis :])))


def _squeezed(x: Value, axes: Sequence[int]) -> Value:
    if isinstance(x, Const):
        return x.reshape(*x.array.squeeze(tuple(axes) or None).shape)
    return x.squeeze(*axes)


def _unsqueezed(x: Value, axes: Sequence[int]) -> Value:
    if isinstance(x, Const):
        return x.reshape(*np.expand_dims(x.array, tuple(axes)).shape)
    return x.unsqueeze(*axes)


def _joined(s: Step, parts: Sequence[Any]) -> Value:
    if all(isinstance(part, Const) for part in parts):
        return Const(np.concatenate([part.array for part in parts], s.f.axis))
    return ops.concat(s.b, parts, s.f.axis)


def _split(s: Step) -> list[Tensor]:
    whole, count = s.x.shape[s.f.axis], len(s.node.outputs)
    sizes = list(s.f.sizes) if any(s.f.sizes) else [math.ceil(whole / count)] * count
    sizes = [whole - sum(sizes) - 1 if size == -1 else size for size in sizes]
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [ops.slice(s.b, s.x, s.f.axis, *span) for span in spans]


def _cut(s: Step, x: Value, axis: int, span: slice) -> Value:
    if isinstance(x, Const):
        return Const(x.array.take(range(x.shape[axis])[span], axis))
    return ops.slice(s.b, x, axis, span.start, span.stop, span.step or 1)


def _slice(s: Step) -> Value:
    y, starts = s.input(0), s.integers(1)
    for axis, start, size in zip(s.f.axes or range(len(starts)), starts, s.integers(2)):
        y = _cut(s, y, axis, slice(start, None if size < 0 else start + size))
    return y


def _strided_slice(s: Step) -> Value:
    f, y, starts = s.f, s.input(0), s.integers(1)
    if f.ellipsis or f.new_axes:
        raise UnsupportedError("an ellipsis or new axes")
    # From ONNX, a list of axes stands before the steps.
    count = len(s.node.inputs)
    axes = s.integers(3) if count == 5 else range(len(starts))
    steps = s.integers(count - 1) if count > 3 else [1] * len(starts)
    dropped = [axis for axis in axes if f.shrink >> axis % y.ndim & 1]
    for axis, start, stop, step in zip(axes, starts, s.integers(2), steps, strict=True):
        bit = 1 << axis % y.ndim
        span = slice(None if f.from_start & bit else start, None if f.to_end & bit else stop, step)
        y = _cut(s, y, axis, slice(start, start + 1 or None) if axis in dropped else span)
    return _squeezed(y, dropped) if dropped else y


def _gather(s: Step) -> Value:
    data, indices, (axis,) = s.input(0), s.input(1), s.integers(2)
    if isinstance(indices, Const):
        if isinstance(data, Const):
            return Const(np.asarray(data.array.take(indices.array, axis)))
        return ops.take(s.b, data, indices.array, axis)
    if not isinstance(data, Const) or axis % data.ndim:
        raise UnsupportedError("computed indices into anything but the rows of a table")
    return ops.embedding(s.b, indices, data)


def _pad(s: Step) -> Tensor:
    mode = chosen(("constant", "reflect", "symmetric"), s.f.mode, "mode")
    value = given.array.item() if (given := s.optional(2)) else s.f.value
    return ops.pad(s.b, s.x, np.reshape(s.integers(1), (-1, 2)).tolist(), mode, value)


def _tile(s: Step) -> Tensor:
    y, counts = s.x, s.integers(1)
    for axis, count in zip(s.f.axes or range(len(counts)), counts):
        y = ops.tile(s.b, y, axis, count)
    return y


OPERATORS: dict[str, Callable[[Step], Any]] = {
    "Concat": lambda s: _joined(s, s.inputs),
    "ExpandDims": lambda s: _unsqueezed(s.input(0), s.integers(1)),
    "Flatten": _flatten,
    "Gather": _gather,
    "PadFusion": _pad,
    "Reshape": _reshape,
    "Shape": lambda s: Const(np.array(s.input(0).shape)),
    "SliceFusion": _slice,
    "Split": _split,
    "Squeeze": lambda s: _squeezed(s.input(0), s.f.axes),
    "Stack": lambda s: _joined(s, [_unsqueezed(x, [s.f.axis]) for x in s.inputs]),
    "StridedSlice": _strided_slice,
    "TileFusion": _tile,
    "Transpose": lambda s: s.input(0).transpose(*s.integers(1)),
    "Unsqueeze": lambda s: _unsqueezed(s.input(0), s.f.axes),
}
