"""The padding of sequences.

A value's mask has its rank, and holds 1 at real steps and 0 at padding. On all axes but the batch
and the steps it has size 1.
"""

import functools
import operator
from collections.abc import Iterable

import numpy as np

from nntrain.graph import Value

BLOCKED = -1e10
"""Added to a score, it makes its softmax 0. Infinity would give NaN where all are blocked."""


def varies(mask: Value, axes: Iterable[int]) -> bool:
    return any(mask.shape[axis] > 1 for axis in axes)


def common(masks: Iterable[Value | None], y: Value) -> Value | None:
    """A mask for `y`, in which a step is real if it is in all of these that fit."""
    fitting = [
        mask
        for mask in dict.fromkeys(filter(None, masks))
        if mask.ndim == y.ndim and all(size in (1, full) for size, full in zip(mask.shape, y.shape))
    ]
    return functools.reduce(operator.mul, fitting) if fitting else None


def blocking(mask: Value) -> Value:
    """What to add to scores so that padding never wins."""
    return (1 - mask) * BLOCKED


def reduce_real(x: Value, mask: Value | None, method: str, axes: tuple[int, ...]) -> Value:
    """`x.sum`, `mean`, `max` or `min` over the real steps, with the axes kept; 0 if there is none.

    The padding of `x` must hold zeros.
    """
    if mask is None or method == "sum" or not varies(mask, axes):
        return getattr(x, method)(axes, keepdims=True)
    if method == "mean":
        share = mask.mean(axes, keepdims=True).map(np.maximum, 1 / mask.spec.size)
        return x.mean(axes, keepdims=True) / share
    kept = x + blocking(mask) if method == "max" else x - blocking(mask)
    return getattr(kept, method)(axes, keepdims=True) * mask.max(axes, keepdims=True)
