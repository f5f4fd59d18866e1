"""Materializes a view of a tensor with as few permute and reshape layers as possible.

Layers have at least four axes. In the *plain* layout the batch is first and the other axes keep the
file's order, so a file's (N, K) is stored as (N, 1, 1, K).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.graph import Shape
from nntrain.graph.spec import show
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.errors import AcrossSamplesError, UnsupportedError
from nntrain.interop.importing.reshaping import resolve
from nntrain.interop.importing.tensors import Axes, Const, Tensor

RANK = 4


def _plain_axes(x: Tensor) -> tuple[Axes, int]:
    """Return the plain layout of a tensor, and the rank in which it is stored."""
    groups = [group or (-1,) for group in x.axes]
    count = sum(axis != 0 for group in groups for axis in group)
    rank = max(RANK, count + 1)
    places = iter(range(rank - count, rank))
    return tuple(tuple(axis and next(places) for axis in group) for group in groups), rank


def plain(b: Builder, x: Tensor) -> Tensor:
    return arranged(b, x, *_plain_axes(x))


def batch_first(b: Builder, x: Tensor) -> Tensor:
    """Return the plain layout, for a layer whose operator takes the first axis for the batch."""
    if x.batch_axis < 0 and x.shape[0] == 1:
        x = x.squeeze(0).with_batch()
    if x.batch_axis != 0:
        raise AcrossSamplesError
    if x.axes[0] != (0,):
        raise UnsupportedError(f"other axes folded into the batch of {x.shape}")
    return plain(b, x)


def _moves(x: Tensor, axes: Axes) -> dict[int, int] | None:
    """Map each stored axis longer than 1 to its position in another layout, or return None."""
    moves = {}
    for old, new in zip(x.axes, axes, strict=True):
        if (0 in old) != (0 in new):
            return None
        shift = new.index(0) - old.index(0) if 0 in old else 0
        for place, axis in enumerate(old, shift):
            if axis and x.stored[axis] > 1:
                if not 0 <= place < len(new):
                    return None
                moves[axis] = new[place]
    return moves


def arranged(b: Builder, x: Tensor, axes: Axes, rank: int) -> Tensor:
    """Return the same tensor of the file, stored in the given layout."""
    moves = _moves(x, axes)
    if moves is None:
        raise AcrossSamplesError
    sizes = {new: x.stored[old] for old, new in moves.items()}
    order = sorted(moves, key=moves.__getitem__)
    if order != sorted(order):
        rest = iter(axis for axis in range(1, len(x.stored)) if axis not in moves)
        if rank == len(x.stored):  # The axes of size 1 can go to their places at once.
            origins = {new: old for old, new in moves.items()}
            direction = [origins.get(axis) or next(rest) for axis in range(1, rank)]
        else:
            direction = [*rest, *order]
        x = b.layer("permute", [x], role="permute", direction=direction)
    return replace(_reshaped(b, x, [sizes.get(axis, 1) for axis in range(1, rank)]), axes=axes)


def _reshaped(b: Builder, x: Tensor, sample: Sequence[int], role: str = "reshape") -> Tensor:
    if tuple(sample) == x.stored[1:]:
        return x
    if tuple(sample[:-1]) == (1, 1) and len(x.stored) == RANK:
        return b.layer("flatten", [x], role=role)  # It still fits after the INI file is edited.
    if len(sample) == RANK - 1:
        return b.layer("reshape", [x], role=role, target_shape=show(tuple(sample)))
    return b.layer("reshape", [x], role=role, shape=show(tuple(sample)))


def aligned(b: Builder, tensors: Sequence[Tensor], also: Sequence[int] = ()) -> list[Tensor]:
    """Bring tensors of equal rank into one layout that has a stored axis for each of `also`."""
    by_size = sorted(tensors, key=lambda x: -math.prod(x.shape))
    layout = next(
        (
            (lead.axes, len(lead.stored))
            for lead in by_size
            if all(lead.axes[axis] for axis in also)
            and all(_moves(x, lead.axes) is not None for x in tensors)
        ),
        _plain_axes(by_size[0]),
    )
    return [arranged(b, x, *layout) for x in tensors]


def stored_axes(x: Tensor, axes: Sequence[int]) -> list[int]:
    """Return the stored axes behind some of the file's axes. The batch axis is refused."""
    stored = [each for axis in x.normalize_axes(axes) for each in x.axes[axis]]
    if 0 in stored:
        raise AcrossSamplesError
    return stored


def with_last(b: Builder, x: Tensor, axis: int) -> Tensor:
    """Store a tensor so that the given axis is the last, which many layers act on."""
    (axis,) = x.normalize_axes([axis])
    if stored_axes(x, [axis]) == [len(x.stored) - 1]:
        return x
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    return plain(b, x.transpose(*order)).transpose(*map(order.index, range(x.ndim)))


def reshape(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """As `numpy.reshape`. `shape` is the file's, so it includes the file's batch size."""
    if x.batch_axis < 0:
        return reshape(b, x.with_batch(), (1, *shape)).without_batch().squeeze(0)
    shape = resolve(b, x, tuple(map(int, shape)))
    order = [axis for group in x.axes for axis in group]
    before = math.prod(x.stored[axis] for axis in order[: order.index(0)])
    at = _batch_axis(shape, before, b.batch)
    outer = before // math.prod(shape[:at])
    inner = shape[at] // (outer * b.batch)
    # Each of the file's axes as the sizes that it is made of, where 0 is the batch.
    parts = [[size] if size > 1 else [] for size in shape]
    parts[at] = [size for size in (outer, 0, inner) if size != 1]
    sample = [size for part in parts for size in part if size]
    real = [axis for axis in order if axis and x.stored[axis] > 1]
    if sample != [x.stored[axis] for axis in real]:
        if real != sorted(real):
            x = plain(b, x)
        x = _reshaped(b, x, [*[1] * (RANK - 1 - len(sample)), *sample], role="")
        real = list(range(len(x.stored) - len(sample), len(x.stored)))
    places = iter(real)
    return replace(x, axes=tuple(tuple(size and next(places) for size in part) for part in parts))


def _batch_axis(shape: Shape, before: int, batch: int) -> int:
    """Find the axis that holds the batch, given the product of the sizes that precede the batch."""
    fitting = [
        axis
        for axis in range(len(shape))
        if before % math.prod(shape[:axis]) == 0
        and math.prod(shape[: axis + 1]) % (before * batch) == 0
    ]
    if not fitting:
        raise AcrossSamplesError("a reshape that mixes the samples of a batch")
    if before == 1:
        return fitting[0]
    # A batch of 1 fits in several places. The last axis, of the features, is the least likely.
    return min(fitting, key=lambda axis: (shape[axis] != batch, axis == len(shape) - 1, -axis))


def constant(b: Builder, const: Const, like: Tensor, **properties: Any) -> Tensor:
    """Add a weight layer for a constant that broadcasts against `like`, in the same layout."""
    if like.batch_axis < 0:
        return replace(constant(b, const, like.with_batch(), **properties), axes=like.axes)
    const = const.reshape(*[1] * (like.ndim - const.ndim), *const.shape)
    at, group = like.batch_axis, like.axes[like.batch_axis]
    if const.shape[at] > 1:
        const = _of_one_sample(const, at, [like.stored[axis] for axis in group], group.index(0))
        groups = [*like.axes[:at], *[(axis,) for axis in group], *like.axes[at + 1 :]]
    else:
        groups = [*like.axes[:at], (0,), *like.axes[at + 1 :]]
    sizes = {axes[0]: size for axes, size in zip(groups, const.shape, strict=True) if axes}
    sample = [sizes.get(axis, 1) for axis in range(1, len(like.stored))]
    const = const.transpose(*sorted(range(const.ndim), key=groups.__getitem__))
    if b.follows_head(like) and max(sample) == math.prod(sample):
        sample = [size if size == 1 else new for size, new in zip(sample, like.stored[1:])]
    shape = show(tuple(sample))
    weights = {"weight": const}
    y = b.layer("weight", [], weights, role="constant", beside=like, shape=shape, **properties)
    return replace(y, axes=like.axes)


def _of_one_sample(const: Const, axis: int, parts: list[int], batch: int) -> Const:
    """Keep one copy of a constant that the file repeats for each sample, such as a mask."""
    array = const.array.reshape(*const.shape[:axis], *parts, *const.shape[axis + 1 :])
    first = array.take([0], axis + batch)
    if not (array == first).all():
        raise AcrossSamplesError("a constant that differs between the samples of a batch")
    return const.viewed(first, lambda x: np.broadcast_to(x, array.shape).reshape(const.shape))
