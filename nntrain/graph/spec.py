"""What is known of an array before it exists: its shape, type and layout in memory."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nntrain.errors import ConfigError

Array = NDArray[Any]
Shape = tuple[int, ...]

BATCH = -1
"""The size of axis 0 of a per-sample value: however many samples there are."""


class ShapeError(ConfigError):
    """Operands that do not fit an op. Lowering adds the layer and its place."""


def show(shape: Shape) -> str:
    """A shape as users type it, without the batch."""
    return ":".join(str(size) for size in shape if size != BATCH) or "1"


class Spec(NamedTuple):
    """Shapes are logical. Layouts such as channels-last are a choice of strides.

    A per-sample spec always has the batch outermost, so any run of samples is one block of memory.
    """

    shape: Shape
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    """In elements. An axis of size 1 has stride 0, so that equal layouts compare equal."""
    offset: int = 0
    """Of a view: the elements between the start of its base and its own."""
    tiled: bool = False
    """The kernel has a layout of its own within each tile, so readers must use the same tiles."""

    @staticmethod
    def of(shape: Iterable[int], dtype: DTypeLike, order: Iterable[int] | None = None) -> "Spec":
        """A spec without gaps. `order` lists the axes from outermost to innermost."""
        return _dense(tuple(shape), np.dtype(dtype), None if order is None else tuple(order))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def per_sample(self) -> bool:
        return self.shape[:1] == (BATCH,)

    @property
    def size(self) -> int:
        """Elements in all, or in one sample."""
        return abs(math.prod(self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def order(self) -> tuple[int, ...]:
        return _order(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        return self.strides == self.like().strides

    def like(self, shape: Iterable[int] | None = None, dtype: DTypeLike | None = None) -> "Spec":
        """A spec without gaps, with its axes in the order of this one's."""
        shape = self.shape if shape is None else shape
        return Spec.of(shape, self.dtype if dtype is None else dtype, self.order)

    def reduced(self, *axes: int) -> "Spec":
        """Like this one, with size 1 on the given axes."""
        gone = {axis % self.ndim for axis in axes}
        return self.like(1 if axis in gone else size for axis, size in enumerate(self.shape))

    def viewed(self, shape: Iterable[int], strides: Iterable[int], skip: int = 0) -> "Spec":
        shape = tuple(shape)
        strides = tuple(0 if size == 1 else step for size, step in zip(shape, strides, strict=True))
        return Spec(shape, self.dtype, strides, self.offset + skip)

    def reshaped(self, shape: Shape) -> "Spec | None":
        """A view of the same elements in another shape, or None if that takes a copy."""
        keep = int(self.per_sample)
        runs: list[list[int]] = []  # [size, stride] of each run of axes that one stride can walk
        for size, stride in zip(self.shape[keep:], self.strides[keep:]):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = [runs[-1][0] * size, stride]
            elif size > 1:
                runs.append([size, stride])
        strides = []
        for size in reversed(shape[keep:]):
            if size == 1:
                strides.append(0)
                continue
            left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            if left > size:
                runs.append([left // size, stride * size])
        return self.viewed(shape, (*self.strides[:keep], *reversed(strides)))

    def merges(self, axes: Sequence[int]) -> bool:
        """Whether one stride walks these axes, the batch included, in this order."""
        real = [axis for axis in axes if self.shape[axis] != 1]
        return all(
            self.strides[outer] == self.strides[inner] * self.shape[inner]
            for outer, inner in zip(real, real[1:])  # noqa: RUF007
        )


@functools.lru_cache(maxsize=4096)
def _dense(shape: Shape, dtype: np.dtype[Any], order: tuple[int, ...] | None) -> Spec:
    axes = sorted(order or range(len(shape)), key=lambda axis: shape[axis] != BATCH)
    strides, step = [0] * len(shape), 1
    for axis in reversed(axes):
        if shape[axis] != 1:
            strides[axis] = step
            step *= shape[axis]
    return Spec(shape, dtype, tuple(strides))


@functools.lru_cache(maxsize=4096)
def _order(shape: Shape, strides: tuple[int, ...]) -> tuple[int, ...]:
    # An axis without a stride (of size 1, or broadcast) stays behind its logical predecessor.
    keys: list[float] = []
    for size, stride in zip(shape, strides):
        unknown = keys[-1] if keys else math.inf
        keys.append(math.inf if size == BATCH else abs(stride) or unknown)
    return tuple(sorted(range(len(shape)), key=lambda axis: -keys[axis]))


@functools.lru_cache(maxsize=4096)
def broadcast(*shapes: Shape) -> Shape:
    """NumPy's rule, with the batch kept on axis 0."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        distinct = set(sizes) - {1}
        result.append(distinct.pop() if distinct else 1)
        if distinct or BATCH in result[1:]:
            raise ShapeError(f"cannot combine the shapes {' and '.join(map(show, shapes))}")
    return tuple(result)
