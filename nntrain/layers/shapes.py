"""Layers that rearrange values without changing them."""

import math
from dataclasses import dataclass
from typing import Literal

from nntrain.config import Count, Dimensions, PropertyError
from nntrain.graph import BATCH, ShapeError, Value
from nntrain.layers.axes import Sizes, axis_of, flatten
from nntrain.layers.base import Layer, Pointwise, Weighted, layers
from nntrain.layers.scope import Scope


@layers.register("flatten")
@dataclass(frozen=True, kw_only=True)
class Flatten(Layer):
    """Merges a range of axes into the last of them; by default, any shape becomes 1:1:N."""

    start_dimension: int = 1
    """The first of the axes."""
    end_dimension: int | None = None
    """The last of the axes; by default, the last of all."""
    target_shape: Dimensions | None = None
    """Ignored; NNTrainer writes it when it saves."""

    def lower(self, scope: Scope, x: Value) -> Value:
        if self.start_dimension == 1 and self.end_dimension is None:
            return flatten(x)
        start = axis_of(x, self.start_dimension, "start_dimension")
        last = -1 if self.end_dimension is None else self.end_dimension
        end = axis_of(x, last, "end_dimension") + 1
        if start >= end:
            raise PropertyError("start_dimension", "start_dimension must not exceed end_dimension")
        merged = (1,) * (end - start - 1) + (math.prod(x.shape[start:end]),)
        return x.reshape(*x.shape[:start], *merged, *x.shape[end:])


@layers.register("reshape")
@dataclass(frozen=True, kw_only=True)
class Reshape(Layer):
    """The same values of each sample, in another shape."""

    target_shape: Literal[-1] | Dimensions | None = None
    """The new channel:height:width; -1 flattens."""
    shape: Sizes | None = None
    """Replaces `target_shape` where the result has more or fewer than three axes."""

    def __post_init__(self) -> None:
        if (self.target_shape is None) == (self.shape is None):
            message = "reshape needs either target_shape or shape, such as 'target_shape = 1:8:8'"
            raise PropertyError("shape", message)

    def lower(self, scope: Scope, x: Value) -> Value:
        shape = self.shape.sizes if self.shape else self.target_shape
        if not isinstance(shape, tuple):
            return flatten(x)
        if (size := math.prod(shape)) != x.spec.size:
            raise ShapeError(f"needs {size} values for {self.shape or shape}, not {x.spec.size}")
        return x.reshape(BATCH, *shape)


@layers.register("permute")
@dataclass(frozen=True, kw_only=True)
class Permute(Layer):
    """Reorders the axes."""

    direction: tuple[Count, ...]
    """For each axis of the output, the axis of the input: `1,3,2` swaps height and width."""

    def lower(self, scope: Scope, x: Value) -> Value:
        if sorted(self.direction) != list(range(1, x.ndim)):
            message = f"direction must name each of the input's axes, 1 to {x.ndim - 1}, once"
            raise PropertyError("direction", message)
        order, mask = (0, *self.direction), scope.mask(x)
        return scope.masked(x.transpose(*order), mask and mask.transpose(*order))


@layers.register("channel_shuffle")
@dataclass(frozen=True, kw_only=True)
class ChannelShuffle(Weighted):
    """Interleaves the channels: the first of each group, then the second of each, and so on.

    As in NNTrainer, it takes the keys for weights, and has none.
    """

    split_number: Count
    """The number of groups."""

    def lower(self, scope: Scope, x: Value) -> Value:
        channels, groups = x.shape[axis_of(x, 1)], self.split_number
        if channels % groups:
            raise PropertyError("split_number", f"split_number must divide the {channels} channels")
        grouped = x.reshape(BATCH, groups, channels // groups, *x.shape[2:])
        # Copying with the channels innermost keeps the layout that convolutions want.
        shuffled = grouped.swapaxes(1, 2).contiguous((0, *range(3, grouped.ndim), 1, 2))
        return shuffled.reshape(*x.shape)


@layers.register("identity")
@dataclass(frozen=True, kw_only=True)
class Identity(Pointwise):
    """Outputs each of its inputs unchanged."""

    def lower(self, scope: Scope, first: Value, *others: Value) -> list[Value]:
        return [first, *others]


@layers.register("multiout")
@dataclass(frozen=True, kw_only=True)
class MultiOut(Pointwise):
    """Outputs its input as `name(0)`, `name(1)`, ... Any layer may have several readers anyway."""

    repeats_output = True

    def lower(self, scope: Scope, x: Value) -> Value:
        return x
