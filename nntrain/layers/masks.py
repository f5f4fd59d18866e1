"""Masks, which mark the padding in sequences.

A mask has the same rank as its value, and holds 1 at real steps and 0 at padding. It has size 1 on
all axes but the batch and the steps.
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


def common_mask(masks: Iterable[Value | None], y: Value) -> Value | None:
    """Combine the masks that fit the shape of `y`: a step is real if it is real in all of them."""
    fitting = [
        mask
        for mask in dict.fromkeys(filter(None, masks))
        if mask.ndim == y.ndim and all(size in (1, full) for size, full in zip(mask.shape, y.shape))
    ]
    return functools.reduce(operator.mul, fitting) if fitting else None


def blocking(mask: Value) -> Value:
    """Return what to add to scores so that a maximum or a softmax ignores the padding."""
    return (1 - mask) * BLOCKED


def masked_reduce(x: Value, mask: Value | None, method: str, axes: tuple[int, ...]) -> Value:
    """Take the `sum`, `mean`, `max` or `min` over the real steps, and keep the reduced axes.

    The padding of `x` must hold zeros. A sample with no real step gives 0.
    """
    if mask is None or method == "sum" or not varies(mask, axes):
        return getattr(x, method)(axes, keepdims=True)
    if method == "mean":
        real_fraction = mask.mean(axes, keepdims=True).map(np.maximum, 1 / mask.spec.size)
        return x.mean(axes, keepdims=True) / real_fraction
    kept = x + blocking(mask) if method == "max" else x - blocking(mask)
    return getattr(kept, method)(axes, keepdims=True) * mask.max(axes, keepdims=True)
