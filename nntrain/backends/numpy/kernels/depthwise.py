"""Convolution with one filter for each channel, where there is no matrix to multiply.

Filters come repeated across the width, as (kh, kw, width, channel), so that the sums of products
run along whole rows of the image.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import fill, reshaped
from nntrain.backends.numpy.kernels.window import pad, padded_spec, patches_of
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import BATCH, Array, Op, Spec
from nntrain.ops.window import CHANNELS_LAST, Pair, Window


def _rows(x: Array) -> Array:
    """Merge width and channels. Left apart, einsum would loop over the channels alone."""
    return reshaped(x, *x.shape[:-2], -1)


def _cells(window: Window, padded: Array) -> Array:
    """(batch, row, cell's row, cell's column, column, channel)."""
    return patches_of(window, padded).transpose(0, 2, 4, 5, 3, 1)


def _sum_products(cells: Array, filters: Array, out: Array) -> Call:
    return partial(np.einsum, "nhijr,ijr->nhr", _rows(cells), _rows(filters), out=_rows(out))


@dataclass(frozen=True)
class Depthwise(Op):
    window: Window

    def results(self, x: Spec, filters: Spec) -> Spec:
        return Spec.of((*x.shape[:2], *self.window.positions(x.shape)), x.dtype, CHANNELS_LAST)

    def flops(self, x: Spec, filters: Spec) -> int:
        return 2 * self.results(x, filters).size * self.window.cells


class DepthwiseFilterGradient(Depthwise):
    """It is still to be summed over the width."""

    def results(self, x: Spec, dy: Spec) -> Spec:
        return Spec.of((*self.window.size, dy.shape[3], dy.shape[1]), x.dtype)

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * dy.size * self.window.cells


def _scratch(op: Depthwise, x: Spec, _: Spec) -> dict[str, Spec]:
    padded, (_height, width) = padded_spec(op.window, x), op.window.positions(x.shape)
    if op.window.stride[1] == 1:
        return {"padded": padded}
    shape = (BATCH, padded.shape[2], op.window.size[1], width, x.shape[1])
    return {"padded": padded, "columns": Spec.of(shape, x.dtype)}


@kernel(Depthwise, DepthwiseFilterGradient, scratch=_scratch)
def _depthwise(
    op: Depthwise,
    x: Array,
    other: Array,
    out: Array,
    *,
    padded: Array,
    columns: Array | None = None,
) -> Iterator[Call]:
    window = op.window
    yield from pad(window, x, padded)
    if columns is None:
        cells = _cells(window, padded)
    else:  # With a stride, whole rows exist only in a copy.
        across = Window((1, window.size[1]), (1, window.stride[1]))
        yield partial(np.copyto, columns, _cells(across, padded)[:, :, 0])
        down = sliding_window_view(columns, window.size[0], axis=1)[:, :: window.stride[0]]
        cells = np.moveaxis(down, -1, 2)
    if isinstance(op, DepthwiseFilterGradient):
        dy = _rows(other.transpose(CHANNELS_LAST))
        yield partial(np.einsum, "nhijr,nhr->ijr", _rows(cells), dy, out=_rows(out))
    else:
        yield _sum_products(cells, other, out.transpose(CHANNELS_LAST))


@dataclass(frozen=True)
class DepthwiseTransposed(Op):
    """The input's gradient, without dilation.

    The pixels at one offset within the stride meet only the cells at that offset, so each offset is
    a small convolution of its own, with the cells reversed.
    """

    window: Window
    image: Pair

    def margins(self, y: tuple[int, ...]) -> Window:
        """The padding of the output gradient that all those convolutions fit in."""
        down, across = (
            ((kernel - 1) // stride, max(0, (size - 1 + before) // stride + 1 - have))
            for kernel, stride, size, (before, _), have in zip(
                self.window.size, self.window.stride, self.image, self.window.padding, y[2:]
            )
        )
        return Window((1, 1), padding=(down, across))

    def results(self, dy: Spec, filters: Spec) -> Spec:
        return Spec.of((BATCH, dy.shape[1], *self.image), dy.dtype, CHANNELS_LAST)

    def flops(self, dy: Spec, filters: Spec) -> int:
        return 2 * dy.size * self.window.cells


def _transposed_scratch(op: DepthwiseTransposed, dy: Spec, _: Spec) -> dict[str, Spec]:
    (height, width), (down, across) = op.image, op.window.stride
    part = Spec.of((BATCH, -(-height // down), -(-width // across), dy.shape[1]), dy.dtype)
    return {"padded": padded_spec(op.margins(dy.shape), dy)} | (
        {"part": part} if across > 1 else {}
    )


@kernel(DepthwiseTransposed, scratch=_transposed_scratch)
def _depthwise_transposed(
    op: DepthwiseTransposed,
    dy: Array,
    filters: Array,
    out: Array,
    *,
    padded: Array,
    part: Array | None = None,
) -> Iterator[Call]:
    margins, strides = op.margins(dy.shape), op.window.stride
    yield from pad(margins, dy, padded)
    for first in np.ndindex(tuple(map(min, strides, op.image))):
        pixels = out.transpose(CHANNELS_LAST)[:, first[0] :: strides[0], first[1] :: strides[1]]
        (top, down), (left, across) = (
            divmod(pixel + before, stride)
            for pixel, (before, _), stride in zip(first, op.window.padding, strides)
        )
        _, height, width, _ = pixels.shape
        cells = filters[down :: strides[0], across :: strides[1], :width][::-1, ::-1]
        if not cells.size:
            yield fill(pixels)
            continue
        top += margins.padding[0][0] + 1 - cells.shape[0]
        left += margins.padding[1][0] + 1 - cells.shape[1]
        patches = _cells(Window((cells.shape[0], cells.shape[1])), padded[..., top:, left:])
        sums = pixels if part is None else part[:, :height, :width]
        yield _sum_products(patches[:, :height, ..., :width, :], cells, sums)
        if part is not None:
            yield partial(np.copyto, pixels, sums)
