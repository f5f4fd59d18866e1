"""Joining and cutting values along an axis."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from nntrain.graph import Op, ShapeError, Slice, Spec, Value, View


def concat(values: Sequence[Value], axis: int) -> Value:
    return values[0] if len(values) == 1 else Concat(axis % values[0].ndim)(*values)


def split(x: Value, sizes: Sequence[int], axis: int) -> tuple[Value, ...]:
    """Views of consecutive parts with these sizes."""
    return Split(axis % x.ndim, tuple(sizes)).apply(x)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def results(self, *inputs: Spec) -> Spec:
        if len({x.reduced(self.axis).shape for x in inputs}) > 1:
            raise ShapeError(f"joins along axis {self.axis}, so the other sizes must be equal")
        widest = max(inputs, key=lambda x: sum(map(bool, x.strides)))
        shape = list(widest.shape)
        shape[self.axis] = sum(x.shape[self.axis] for x in inputs)
        return widest.like(shape)

    def grad(self, dy: Value, y: Value, *inputs: Value) -> tuple[Value, ...]:
        return split(dy, [x.shape[self.axis] for x in inputs], self.axis)


@dataclass(frozen=True)
class Split(View):
    axis: int
    sizes: tuple[int, ...]

    def results(self, x: Spec) -> tuple[Spec, ...]:
        if sum(self.sizes) != x.shape[self.axis] or min(self.sizes) < 1:
            raise ShapeError(f"cannot cut {x.shape[self.axis]} into parts of {self.sizes}")
        return tuple(part.results(x) for part in self._slices())

    def _slices(self) -> list[Slice]:
        cuts = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return [Slice(self.axis, range(start, stop)) for start, stop in cuts]

    def decompose(self, x: Value) -> list[Value]:
        return [part(x) for part in self._slices()]

    def grad(
        self, dy: Value | tuple[Value | None, ...], y: Value | tuple[Value, ...], x: Value
    ) -> tuple[Value]:
        if isinstance(dy, Value):
            return (dy,)
        assert isinstance(y, tuple)
        return (concat([part or value.full(0) for part, value in zip(dy, y)], self.axis),)
