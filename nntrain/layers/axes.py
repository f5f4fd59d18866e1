"""Reads the keys that name axes and shapes, and broadcasts values of different ranks."""

import functools
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from nntrain.config import PropertyError
from nntrain.graph import BATCH, Shape, ShapeError, Value
from nntrain.graph.core import Broadcast
from nntrain.graph.spec import show


class Sizes(NamedTuple):
    """The shape of one sample with any number of axes, typed as `12:64`, or `scalar` for none."""

    sizes: Shape

    @classmethod
    def parse(cls, text: str) -> Self:
        sizes = [] if text.lower() == "scalar" else [size.strip() for size in text.split(":")]
        if len(sizes) > 16 or not all(size.isdecimal() and int(size) for size in sizes):
            raise ValueError("must be up to 16 positive sizes with colons between, such as 12:64")
        return cls(tuple(map(int, sizes)))

    def __str__(self) -> str:
        return ":".join(map(str, self.sizes)) or "scalar"


def axis_of(x: Value, axis: int, key: str = "axis") -> int:
    """Check a user's axis, which counts from 1 or is negative, and return it as positive."""
    if x.ndim < 2:
        raise ShapeError("needs an input with an axis; put a reshape before it")
    if not 0 < abs(axis) < x.ndim:
        choices = f"1 to {x.ndim - 1}, or -1 for the last (0 is the batch)"
        raise PropertyError(key, f"{key} cannot be {axis}: {show(x.shape)} has the axes {choices}")
    return axis % x.ndim


def axes_of(x: Value, axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted({axis_of(x, axis) for axis in axes}))


def sizes_on(x: Value, axes: Iterable[int]) -> Shape:
    """Return the shape of a weight that has one value for each index on these axes."""
    return tuple(x.shape[axis] for axis in axes) or (1,)


def along(weight: Value, x: Value, axes: tuple[int, ...]) -> Value:
    """Reshape a weight of the shape `sizes_on(x, axes)` so that it broadcasts against `x`."""
    return weight.reshape(*(size if axis in axes else 1 for axis, size in enumerate(x.shape)))


def without_batch_broadcast(x: Value) -> Value:
    """Undo a `weight` layer's broadcast over the batch, so its gradient is not per sample."""
    if isinstance(x.node.op, Broadcast) and x.node.inputs[0].shape == (1, *x.shape[1:]):
        return x.node.inputs[0]
    return x


def aligned(*inputs: Value) -> list[Value]:
    """Give the inputs the same rank by inserting axes of size 1 after the batch axis."""
    rank = max(x.ndim for x in inputs)
    return [x.reshape(x.shape[0], *(1,) * (rank - x.ndim), *x.shape[1:]) for x in inputs]


def fold(function: np.ufunc, *inputs: Value) -> Value:
    """Combine the inputs element-wise from left to right, with broadcasting."""
    y = functools.reduce(
        lambda a, b: a.map(function, b), aligned(*map(without_batch_broadcast, inputs))
    )
    return y.broadcast_to((BATCH, *y.shape[1:]))


def flatten(x: Value) -> Value:
    return x.reshape(BATCH, 1, 1, x.spec.size)


def require_sequence(x: Value) -> None:
    if x.ndim < 3 or x.shape[1:-2] not in ((), (1,)):
        raise ShapeError("needs 1:steps:features; put a reshape or a permute before it")


def require_image(x: Value) -> None:
    if x.ndim != 4:
        raise ShapeError("needs an input of channel:height:width; put a reshape before it")


def as_4d(x: Value) -> Value:
    if x.ndim not in (3, 4):
        raise ShapeError("needs inputs of 1:steps:features; put a reshape before it")
    return x if x.ndim == 4 else x.reshape(BATCH, 1, *x.shape[1:])
