"""Convolution with one filter for each channel, where there is no matrix to multiply.

Filters come repeated across the width, as (kh, kw, width, channel), so that the sums of products
run along whole rows of the image.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.graph import BATCH, Array, Call, Op, Spec
from nntrain.graph.kernels import fill
from nntrain.ops.window import CHANNELS_LAST, Pair, Window


@dataclass(frozen=True)
class Depthwise(Op):
    window: Window

    def buffers(self, x: Spec, filters: Spec) -> dict[str, Spec]:
        out = Spec.of((*x.shape[:2], *self.window.positions(x.shape)), x.dtype, CHANNELS_LAST)
        return {"out": out, "canvas": self.window.canvas(x)}

    def calls(self, x: Array, filters: Array, *, out: Array, canvas: Array) -> Iterator[Call]:
        yield from self.window.paint(x, canvas)
        yield _sum_products(_cells(self.window, canvas), filters, out.transpose(CHANNELS_LAST))

    def flops(self, x: Spec, filters: Spec) -> int:
        return _flops(self.window, self.buffers(x, filters)["out"])


@dataclass(frozen=True)
class DepthwiseBack(Op):
    """The input's gradient, without dilation.

    The pixels at one offset within the stride meet only the cells at that offset, so each offset is
    a small convolution of its own, with the cells reversed.
    """

    window: Window
    image: Pair

    def _margins(self, y: tuple[int, ...]) -> Window:
        """The padding of the output gradient that all those convolutions fit in."""
        down, across = (
            ((kernel - 1) // stride, max(0, (size - 1 + before) // stride + 1 - have))
            for kernel, stride, size, (before, _), have in zip(
                self.window.size, self.window.stride, self.image, self.window.padding, y[2:]
            )
        )
        return Window((1, 1), padding=(down, across))

    def buffers(self, dy: Spec, filters: Spec) -> dict[str, Spec]:
        out = Spec.of((BATCH, dy.shape[1], *self.image), dy.dtype, CHANNELS_LAST)
        return {"out": out, "canvas": self._margins(dy.shape).canvas(dy)}

    def calls(self, dy: Array, filters: Array, *, out: Array, canvas: Array) -> Iterator[Call]:
        margins, strides = self._margins(dy.shape), self.window.stride
        yield from margins.paint(dy, canvas)
        for first in np.ndindex(strides):
            pixels = out.transpose(CHANNELS_LAST)[:, first[0] :: strides[0], first[1] :: strides[1]]
            (top, down), (left, across) = (
                divmod(pixel + before, stride)
                for pixel, (before, _), stride in zip(first, self.window.padding, strides)
            )
            cells = filters[down :: strides[0], across :: strides[1], : pixels.shape[2]][::-1, ::-1]
            if cells.size and pixels.size:
                top += margins.padding[0][0] + 1 - cells.shape[0]
                left += margins.padding[1][0] + 1 - cells.shape[1]
                patches = _cells(Window((cells.shape[0], cells.shape[1])), canvas[..., top:, left:])
                yield _sum_products(
                    patches[:, : pixels.shape[1], ..., : pixels.shape[2], :], cells, pixels
                )
            elif pixels.size:
                yield fill(pixels)

    def flops(self, dy: Spec, filters: Spec) -> int:
        return _flops(self.window, dy)


@dataclass(frozen=True)
class DepthwiseFilterGradient(Op):
    """It is still to be summed over the width."""

    window: Window

    def buffers(self, x: Spec, dy: Spec) -> dict[str, Spec]:
        out = Spec.of((*self.window.size, dy.shape[3], dy.shape[1]), x.dtype)
        return {"out": out, "canvas": self.window.canvas(x)}

    def calls(self, x: Array, dy: Array, *, out: Array, canvas: Array) -> Iterator[Call]:
        yield from self.window.paint(x, canvas)
        yield partial(
            np.einsum,
            "nhijwc,nhwc->ijwc",
            _cells(self.window, canvas),
            dy.transpose(CHANNELS_LAST),
            out=out,
        )

    def flops(self, x: Spec, dy: Spec) -> int:
        return _flops(self.window, dy)


def _cells(window: Window, canvas: Array) -> Array:
    return window.patches(canvas).transpose(0, 2, 4, 5, 3, 1)


def _sum_products(cells: Array, filters: Array, out: Array) -> Call:
    return partial(np.einsum, "nhijwc,ijwc->nhwc", cells, filters, out=out)


def _flops(window: Window, y: Spec) -> int:
    return 2 * y.size * window.cells
