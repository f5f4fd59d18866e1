"""Joining and cutting values along an axis."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.graph import Array, Call, Op, ShapeError, Spec, Value, View


def concat(values: Sequence[Value], axis: int) -> Value:
    return values[0] if len(values) == 1 else Concat(axis % values[0].ndim)(*values)


def split(x: Value, sizes: Sequence[int], axis: int) -> tuple[Value, ...]:
    """Views of consecutive parts with these sizes."""
    return Split(axis % x.ndim, tuple(sizes)).apply(x)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def buffers(self, *inputs: Spec) -> dict[str, Spec]:
        if len({x.reduced(self.axis).shape for x in inputs}) > 1:
            raise ShapeError(f"joins along axis {self.axis}, so the other sizes must be equal")
        widest = max(inputs, key=lambda x: sum(map(bool, x.strides)))
        shape = list(widest.shape)
        shape[self.axis] = sum(x.shape[self.axis] for x in inputs)
        return {"out": widest.like(shape)}

    def calls(self, *inputs: Array, out: Array) -> Iterator[Call]:
        ends = list(itertools.accumulate(x.shape[self.axis] for x in inputs))
        for part, x in zip(np.split(out, ends[:-1], self.axis), inputs):
            yield partial(np.copyto, part, x)

    def grad(self, dy: Value, y: Value, *inputs: Value) -> tuple[Value, ...]:
        return split(dy, [x.shape[self.axis] for x in inputs], self.axis)


@dataclass(frozen=True)
class Split(View):
    axis: int
    sizes: tuple[int, ...]

    def buffers(self, x: Spec) -> dict[str, Spec]:
        if sum(self.sizes) != x.shape[self.axis] or min(self.sizes) < 1:
            raise ShapeError(f"cannot cut {x.shape[self.axis]} into parts of {self.sizes}")
        before, after = x.shape[: self.axis], x.shape[self.axis + 1 :]
        return {
            f"from{start}": x.viewed(
                (*before, size, *after), x.strides, start * x.strides[self.axis]
            )
            for start, size in zip(itertools.accumulate(self.sizes, initial=0), self.sizes)
        }

    def grad(
        self, dy: Value | tuple[Value | None, ...], y: Value | tuple[Value, ...], x: Value
    ) -> tuple[Value]:
        if isinstance(dy, Value):
            return (dy,)
        assert isinstance(y, tuple)
        return (concat([part or value.full(0) for part, value in zip(dy, y)], self.axis),)
