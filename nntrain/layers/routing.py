"""Layers that concatenate, split, slice, pad and gather."""

from dataclasses import dataclass
from typing import Literal

from nntrain.config import Count, PropertyError
from nntrain.graph import ShapeError, Value
from nntrain.layers.axes import aligned, axis_of
from nntrain.layers.base import Layer, layers
from nntrain.layers.limits import check_constant_size, check_unrolled
from nntrain.layers.masks import common_mask, varies
from nntrain.layers.padding import PadWidth
from nntrain.layers.scope import Scope
from nntrain.ops.indexing import pad_with_own, take, take_along, take_range
from nntrain.ops.routing import concat, split


@layers.register("concat")
@dataclass(frozen=True, kw_only=True)
class Concat(Layer):
    """Joins its inputs along an axis."""

    axis: int | None = None
    """The axis to join along; by default the last, or 1 if the first input has one channel."""

    def lower(self, scope: Scope, first: Value, *others: Value) -> Value:
        parts = aligned(first, *others)
        default = 1 if parts[0].shape[1:2] == (1,) else -1
        axis = axis_of(parts[0], default if self.axis is None else self.axis)
        y, masks = concat(parts, axis), [scope.mask(x) for x in parts]
        known = next(filter(None, masks), None)
        if known is None or not varies(known, [axis]):
            return scope.masked(y, common_mask(masks, y))
        shapes = ((*known.shape[:axis], x.shape[axis], *known.shape[axis + 1 :]) for x in parts)
        whole = [mask or known.full(1, shape) for mask, shape in zip(masks, shapes)]
        return scope.masked(y, concat(whole, axis))


@layers.register("split")
@dataclass(frozen=True, kw_only=True)
class Split(Layer):
    """Cuts its input along an axis. The parts are read as `name(0)`, `name(1)`, ..."""

    axis: int
    """The axis to cut."""
    split_number: Count | None = None
    """The number of equal parts; by default, the size of the axis."""
    sizes: tuple[Count, ...] = ()
    """Instead of `split_number`: the size of each part."""

    def __post_init__(self) -> None:
        if self.sizes and self.split_number:
            raise PropertyError("sizes", "sizes cannot stand beside split_number; remove one")

    def lower(self, scope: Scope, x: Value) -> tuple[Value, ...]:
        axis = axis_of(x, self.axis)
        size, count = x.shape[axis], self.split_number or x.shape[axis]
        if size % count:
            message = f"split_number must divide {size}, the size of axis {axis}; or give sizes"
            raise PropertyError("split_number", message)
        check_unrolled(len(self.sizes) or count, "parts")
        sizes, mask = self.sizes or [size // count] * count, scope.mask(x)
        parts = split(x, sizes, axis)
        masks = split(mask, sizes, axis) if mask and varies(mask, [axis]) else [mask] * len(sizes)
        return tuple(map(scope.masked, parts, masks))


@layers.register("slice")
@dataclass(frozen=True, kw_only=True)
class Slice(Layer):
    """A range along an axis, counted from 1 and without its end."""

    axis: int
    """The axis to cut."""
    start_index: Count
    """The first element."""
    end_index: int
    """The element at which to stop, which is not included."""
    step: int = 1
    """The distance between elements; a negative one goes backwards."""

    def __post_init__(self) -> None:
        if not self.step:
            raise PropertyError("step", "step must not be 0")

    def lower(self, scope: Scope, x: Value) -> Value:
        axis = axis_of(x, self.axis)
        taken, size = range(self.start_index - 1, self.end_index - 1, self.step), x.shape[axis]
        if not taken or taken[-1] < 0 or max(taken[0], taken[-1]) >= size:
            raise PropertyError(
                "end_index",
                f"start_index and end_index must take some of the elements 1 to {size} of axis "
                f"{axis}; all of them are start_index = 1, end_index = {size + 1}",
            )
        if (mask := scope.mask(x)) and varies(mask, [axis]):
            mask = take_range(mask, taken, axis)
        return scope.masked(take_range(x, taken, axis), mask)


@layers.register("pad")
@dataclass(frozen=True, kw_only=True)
class Pad(Layer):
    """Adds padding at both ends of the last axes."""

    padding: tuple[PadWidth, ...]
    """The amount before and after each of the last axes: four are top, bottom, left, right."""
    mode: Literal["constant", "reflect", "symmetric", "edge"] = "constant"
    """How the padding is filled, as in `numpy.pad`."""
    value: float = 0.0
    """The value of the padding in the mode `constant`."""

    def lower(self, scope: Scope, x: Value) -> Value:
        widths = list(zip(self.padding[::2], self.padding[1::2]))
        if len(self.padding) % 2 or len(widths) >= x.ndim:
            message = f"padding must be two numbers for each of up to {x.ndim - 1} axes"
            raise PropertyError("padding", message)
        if self.mode == "constant":
            return x.pad(widths, self.value)
        for axis, width in enumerate(widths, x.ndim - len(widths)):
            check_unrolled(max(width), f"cells of padding in the mode {self.mode}")
            check_constant_size(max(x.shape))
            x = pad_with_own(x, axis, width, self.mode)
        return x


@layers.register("gather")
@dataclass(frozen=True, kw_only=True)
class Gather(Layer):
    """Selects elements along an axis by `indices` or by a second input, counted from 0.

    That input has an index for each element of the output, or size 1 on axes where all are alike.
    """

    axis: int
    """The axis that the indices point along."""
    indices: tuple[int, ...] = ()
    """Fixed indices; negative ones count from the end."""

    def lower(self, scope: Scope, x: Value, indices: Value | None = None) -> Value:
        axis = axis_of(x, self.axis)
        size = x.shape[axis]
        if bool(self.indices) == (indices is not None):
            raise PropertyError("indices", "gather needs either indices or a second input")
        check_constant_size(max(x.shape))
        if indices is None:
            if not all(-size <= index < size for index in self.indices):
                raise PropertyError("indices", f"indices must be from {-size} to {size - 1}")
            return take(x, [index % size for index in self.indices], axis)
        if indices.ndim > x.ndim:
            raise ShapeError("needs indices with no more axes than its data")
        checked = scope.indices(aligned(x, indices)[1], size, "correct the data")
        return take_along(x, checked, axis)
