"""The operands of a foreign file's nodes: constants, and views of the outputs of layers."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nntrain.graph import Array, Shape
from nntrain.interop.importing.errors import AcrossSamplesError
from nntrain.layers import Connection

Axes = tuple[tuple[int, ...], ...]


class Part(NamedTuple):
    """The key of one weight of a layer, when the file stores several in the constant `whole`."""

    whole: Any
    weight: str


class Levels(NamedTuple):
    """Weights that a file stores as integers are multiples of a scale, from `low` to `high`."""

    scales: Array
    low: int
    high: int

    @staticmethod
    def of(stored: Array, scales: Array, zeros: Array) -> "Levels | None":
        """Training may use the whole range that the file does, on both sides of zero."""
        if np.ptp(zeros) or stored.itemsize > 1 or not (scales > 0).all():
            return None
        zero, limits = int(zeros.flat[0]), np.iinfo(stored.dtype)
        reach = int(np.abs(stored.astype(int) - zero).max(initial=1))
        return Levels(scales, max(-reach, limits.min - zero), min(reach, limits.max - zero))


def to_levels(array: Array, scales: Array, zeros: Array, dtype: np.dtype[Any]) -> Array | None:
    """The integers that stand for an array, or None if their type cannot hold it."""
    levels, limits = np.rint(array.astype(np.float64) / scales) + zeros, np.iinfo(dtype)
    fits = levels.min() >= limits.min and levels.max() <= limits.max
    return levels.astype(dtype) if fits else None


@dataclass(frozen=True, eq=False)
class Const:
    """A constant of the file. One with a key can train, and is written back under that key."""

    array: Array
    key: Hashable = None
    undo: tuple[Callable[[Array], Array], ...] = ()
    """The functions that restore the file's layout, in the order in which they are applied."""
    node: str = ""
    """The node that reads it, once it is a layer's weight."""
    levels: Levels | None = None

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    def viewed(self, array: Array, back: Callable[[Array], Array]) -> Self:
        """Return the same values in another arrangement. `back` is the inverse of that change."""
        return replace(self, array=array, undo=(back, *self.undo))

    def transpose(self, *order: int) -> Self:
        return self.viewed(self.array.transpose(order), lambda x: x.transpose(np.argsort(order)))

    def reshape(self, *shape: int) -> Self:
        array, before = self.array.reshape(shape), self.shape

        def back(x: Array) -> Array:
            if x.shape == array.shape:
                return x.reshape(before)
            # A new head has changed one size, and the file's shape changes where it had the old.
            old = next(n for n, new in zip(array.shape, x.shape) if n != new)
            axis = len(before) - 1 - before[::-1].index(old)
            return x.reshape(*before[:axis], -1, *before[axis + 1 :])

        return self.viewed(array, back)

    def select(self, indices: Array) -> Self:
        """Take the elements at flat indices. Write-back leaves all other elements as they were."""

        def back(x: Array) -> Array:
            whole = self.array.astype(x.dtype, order="C")
            whole.put(indices, x)
            return whole

        return self.viewed(np.asarray(self.array.take(indices)), back)

    def squeeze(self, *axes: int) -> Self:
        return self.reshape(*self.array.squeeze(axes or None).shape)

    def unsqueeze(self, *axes: int) -> Self:
        return self.reshape(*np.expand_dims(self.array, axes).shape)

    def restored(self, array: Array) -> Array:
        """Convert an array from this constant's arrangement to the file's layout."""
        for step in self.undo:
            array = step(array)
        return array


@dataclass(frozen=True)
class Tensor:
    """A layer's output, seen with the file's axes. Changing the view makes no layer."""

    source: Connection
    stored: Shape
    """The shape that the layer gives, with the file's batch size."""
    axes: Axes
    """For each axis of the file, the stored axes that it is made of.

    An axis of size 1 may have none. Only the one that holds the batch may have several, as when
    attention folds its heads into it. Stored axes that are not named have size 1. In a
    file without a batch, whose inputs are one sample as a whole, no axis holds the stored axis 0.
    """

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(self.stored[axis] for axis in group) for group in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def batch_axis(self) -> int:
        """The axis that holds the batch, or -1 in a file without a batch."""
        return next((axis for axis, group in enumerate(self.axes) if 0 in group), -1)

    def with_batch(self) -> Self:
        """Put the batch before the axes of a tensor that has none."""
        return replace(self, axes=((0,), *self.axes))

    def without_batch(self) -> Self:
        """Keep the shape, but let no axis hold the batch, which must be of size 1."""
        return replace(self, axes=tuple(tuple(filter(None, group)) for group in self.axes))

    def normalize_axes(self, axes: Iterable[int]) -> tuple[int, ...]:
        """Convert axes that may be negative to their non-negative form."""
        return normalize_axis_tuple(tuple(map(int, axes)), self.ndim)

    def transpose(self, *order: int) -> Self:
        if len(order) != self.ndim:
            raise ValueError(f"{list(order)} is no order of {self.ndim} axes")
        return replace(self, axes=tuple(self.axes[axis] for axis in self.normalize_axes(order)))

    def channels_first(self) -> Self:
        return self.transpose(0, -1, *range(1, self.ndim - 1))

    def channels_last(self) -> Self:
        return self.transpose(0, *range(2, self.ndim), 1)

    def unsqueeze(self, *axes: int) -> Self:
        rank, groups = self.ndim + len(axes), iter(self.axes)
        new = normalize_axis_tuple(tuple(map(int, axes)), rank)
        return replace(self, axes=tuple(() if n in new else next(groups) for n in range(rank)))

    def squeeze(self, *axes: int) -> Self:
        """Drop axes of size 1: by default, all but the batch."""
        ones = [n for n, size in enumerate(self.shape) if size == 1 and n != self.batch_axis]
        gone = self.normalize_axes(axes) or ones
        if self.batch_axis in gone:
            raise AcrossSamplesError
        if not set(gone) <= set(ones):
            raise ValueError(f"{self.shape} cannot lose the axes {list(axes)}")
        return replace(self, axes=tuple(x for n, x in enumerate(self.axes) if n not in gone))


Operand = Tensor | Const
