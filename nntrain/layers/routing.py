"""Layers that reshape, join and cut."""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Annotated, Literal

from nntrain.config import AtLeast, AtMost, Dimensions, PropertyError
from nntrain.graph import BATCH, ShapeError, Value
from nntrain.graph.spec import broadcast
from nntrain.layers.base import Layer, layers
from nntrain.layers.scope import Scope
from nntrain.ops.routing import concat

Axis = Annotated[int, AtLeast(1), AtMost(3)]


def flatten(x: Value) -> Value:
    return x.reshape(BATCH, 1, 1, x.spec.size)


@layers.register("flatten")
@dataclass(frozen=True, kw_only=True)
class Flatten(Layer):
    """Moves the product of some axes to the last of them: by default C:H:W to 1:1:C·H·W."""

    start_dimension: Axis = 1
    """The first of the axes."""
    end_dimension: Axis = 3
    """The last of the axes."""
    target_shape: Dimensions | None = None
    """Ignored; NNTrainer writes it when it saves."""

    def __post_init__(self) -> None:
        if self.start_dimension > self.end_dimension:
            raise PropertyError("start_dimension", "start_dimension must not exceed end_dimension")

    def lower(self, scope: Scope, x: Value) -> Value:
        start, end = self.start_dimension, self.end_dimension + 1
        if (start, end) == (1, 4):
            return flatten(x)
        merged = (1,) * (end - start - 1) + (math.prod(x.shape[start:end]),)
        return x.reshape(*x.shape[:start], *merged, *x.shape[end:])


@layers.register("reshape")
@dataclass(frozen=True, kw_only=True)
class Reshape(Layer):
    """The same values of each sample, in another shape."""

    target_shape: Literal[-1] | Dimensions
    """The new shape; -1 flattens."""

    def lower(self, scope: Scope, x: Value) -> Value:
        if not isinstance(self.target_shape, Dimensions):
            return flatten(x)
        if (size := math.prod(self.target_shape)) != x.spec.size:
            raise ShapeError(f"needs {size} values for target_shape, not {x.spec.size}")
        return x.reshape(BATCH, *self.target_shape)


@layers.register("addition")
@dataclass(frozen=True, kw_only=True)
class Addition(Layer):
    """The sum of its inputs. Later ones may be stretched along axes of size 1 to fit the first."""

    def lower(self, scope: Scope, first: Value, *others: Value) -> Value:
        require_fit(first, *others)
        return functools.reduce(operator.add, others, first)


def require_fit(first: Value, *others: Value) -> None:
    try:
        fits = broadcast(first.shape, *(x.shape for x in others)) == first.shape
    except ShapeError:
        fits = False
    if not fits:
        raise ShapeError("needs equal shapes, or size 1 where a later input differs from the first")


@layers.register("concat")
@dataclass(frozen=True, kw_only=True)
class Concat(Layer):
    """Joins its inputs along an axis."""

    axis: Axis | None = None
    """By default 3, or 1 if the first input has one channel."""

    def lower(self, scope: Scope, first: Value, *others: Value) -> Value:
        return concat((first, *others), self.axis or (3 if first.shape[1] > 1 else 1))
