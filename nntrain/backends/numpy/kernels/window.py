"""Im2col and col2im, through strided views of padded images."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import (
    copy,
    fill,
    reshaped,
)
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array, Spec
from nntrain.ops.window import CHANNELS_LAST, Col2Im, Im2Col, Window


def padded_spec(window: Window, x: Spec, order: tuple[int, ...] | None = CHANNELS_LAST) -> Spec:
    return Spec.of((*x.shape[:2], *window.padded(x.shape)), x.dtype, order)


def unpadded(window: Window, padded: Array) -> Array:
    (top, bottom), (left, right) = window.padding
    return padded[..., top : padded.shape[-2] - bottom, left : padded.shape[-1] - right]


def pad(window: Window, x: Array, padded: Array, border: float = 0) -> Iterator[Call]:
    """Buffers share memory, so the border is written anew each time."""
    if window.pads:
        yield fill(padded, border)
    yield partial(np.copyto, unpadded(window, padded), x)


def patches_of(window: Window, padded: Array) -> Array:
    """A view of padded images as (batch, channel, row, column, cell's row, cell's column)."""
    *outer, down, across = padded.strides
    sizes = zip(padded.shape[2:], window.extent, window.stride)
    positions = ((size - extent) // stride + 1 for size, extent, stride in sizes)
    steps = (down * window.stride[0], across * window.stride[1])
    cells = (down * window.dilation[0], across * window.dilation[1])
    shape = (*padded.shape[:2], *positions, *window.size)
    return as_strided(padded, shape, (*outer, *steps, *cells))


def add_patches(window: Window, patches: Array, targets: Array, padded: Array) -> Iterator[Call]:
    """Make padded images the sum of `patches`, each in its place; `targets` are their patches."""
    if window.overlaps or targets.size < padded.size:
        yield fill(padded)
    if not window.overlaps:
        yield copy(patches, targets)
        return
    for row, column in np.ndindex(window.size):
        target = targets[..., row, column]
        yield partial(np.add, target, patches[..., row, column], target)


def _as_patches(columns: Array, window: Window) -> Array:
    split = reshaped(columns, len(columns), *window.size, *columns.shape[2:])
    return split.transpose(0, 3, 4, 5, 1, 2)


def im2col_scratch(op: Im2Col, x: Spec) -> dict[str, Spec]:
    return {"padded": padded_spec(op.window, x)} if op.window.pads else {}


@kernel(Im2Col, scratch=im2col_scratch)
def im2col(op: Im2Col, x: Array, out: Array, *, padded: Array | None = None) -> Iterator[Call]:
    if padded is not None:
        yield from pad(op.window, x, padded, op.border)
        x = padded
    yield copy(patches_of(op.window, x), _as_patches(out, op.window))


@kernel(Col2Im)
def _col2im(op: Col2Im, columns: Array, out: Array) -> Iterator[Call]:
    window = op.window
    yield from add_patches(window, _as_patches(columns, window), patches_of(window, out), out)
