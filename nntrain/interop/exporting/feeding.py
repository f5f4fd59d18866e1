"""Samples for a file's own runtime."""

from collections.abc import Iterator, Sequence

import numpy as np

from nntrain.graph import Array


def batches(arrays: Sequence[Array], size: int) -> Iterator[list[Array]]:
    """A file's batch size may be fixed, so the first samples fill up the last batch."""
    count = len(arrays[0])
    for start in range(0, count, size):
        yield [x[np.arange(start, start + size) % count] for x in arrays]


def fitted(x: Array, axes: tuple[int, ...], shape: Sequence[int]) -> Array:
    """`x` in a shape that has either its axes in this order, or its elements in theirs."""
    turned = x.transpose(axes) if x.ndim == len(axes) else x
    return turned if turned.shape == tuple(shape) else x.reshape(shape)
