"""Convolution with one filter for each channel, where there is no matrix to multiply.

Filters come repeated across the width, as (kh, kw, width, channel), so that the sums of products
run along whole rows of the image.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nntrain.graph import BATCH, Array, Call, Op, Spec
from nntrain.graph.kernels import fill, reshaped
from nntrain.ops.window import CHANNELS_LAST, Pair, Window


def _rows(x: Array) -> Array:
    """Merge width and channels. Left apart, einsum would loop over the channels alone."""
    return reshaped(x, *x.shape[:-2], -1)


def _cells(window: Window, canvas: Array) -> Array:
    """(batch, row, cell's row, cell's column, column, channel)."""
    return window.patches(canvas).transpose(0, 2, 4, 5, 3, 1)


def _sum_products(cells: Array, filters: Array, out: Array) -> Call:
    return partial(np.einsum, "nhijr,ijr->nhr", _rows(cells), _rows(filters), out=_rows(out))


def _flops(window: Window, y: Spec) -> int:
    return 2 * y.size * window.cells


@dataclass(frozen=True)
class _Gathering(Op):
    window: Window

    def scratch(self, x: Spec) -> dict[str, Spec]:
        canvas, (_, width) = self.window.canvas(x), self.window.positions(x.shape)
        if self.window.stride[1] == 1:
            return {"canvas": canvas}
        shape = (BATCH, canvas.shape[2], self.window.size[1], width, x.shape[1])
        return {"canvas": canvas, "columns": Spec.of(shape, x.dtype)}

    def gather(
        self, x: Array, canvas: Array, columns: Array | None = None
    ) -> tuple[list[Call], Array]:
        """The calls that prepare the cells of every window, and a view of them with whole rows."""
        window, calls = self.window, list(self.window.paint(x, canvas))
        if columns is None:
            return calls, _cells(window, canvas)
        across = Window((1, window.size[1]), (1, window.stride[1]))
        calls.append(partial(np.copyto, columns, _cells(across, canvas)[:, :, 0]))
        down = sliding_window_view(columns, window.size[0], axis=1)[:, :: window.stride[0]]
        return calls, np.moveaxis(down, -1, 2)


class Depthwise(_Gathering):
    def buffers(self, x: Spec, filters: Spec) -> dict[str, Spec]:
        out = Spec.of((*x.shape[:2], *self.window.positions(x.shape)), x.dtype, CHANNELS_LAST)
        return {"out": out, **self.scratch(x)}

    def calls(self, x: Array, filters: Array, *, out: Array, **scratch: Array) -> Iterator[Call]:
        calls, cells = self.gather(x, **scratch)
        yield from calls
        yield _sum_products(cells, filters, out.transpose(CHANNELS_LAST))

    def flops(self, x: Spec, filters: Spec) -> int:
        return _flops(self.window, self.buffers(x, filters)["out"])


class DepthwiseFilterGradient(_Gathering):
    """It is still to be summed over the width."""

    def buffers(self, x: Spec, dy: Spec) -> dict[str, Spec]:
        return {
            "out": Spec.of((*self.window.size, dy.shape[3], dy.shape[1]), x.dtype),
            **self.scratch(x),
        }

    def calls(self, x: Array, dy: Array, *, out: Array, **scratch: Array) -> Iterator[Call]:
        calls, cells = self.gather(x, **scratch)
        yield from calls
        yield partial(
            np.einsum,
            "nhijr,nhr->ijr",
            _rows(cells),
            _rows(dy.transpose(CHANNELS_LAST)),
            out=_rows(out),
        )

    def flops(self, x: Spec, dy: Spec) -> int:
        return _flops(self.window, dy)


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
        (height, width), (down, across) = self.image, self.window.stride
        part = Spec.of((BATCH, -(-height // down), -(-width // across), dy.shape[1]), dy.dtype)
        scratch = {"part": part} if across > 1 else {}
        return {"out": out, "canvas": self._margins(dy.shape).canvas(dy), **scratch}

    def calls(
        self, dy: Array, filters: Array, *, out: Array, canvas: Array, part: Array | None = None
    ) -> Iterator[Call]:
        margins, strides = self._margins(dy.shape), self.window.stride
        yield from margins.paint(dy, canvas)
        for first in np.ndindex(tuple(map(min, strides, self.image))):
            pixels = out.transpose(CHANNELS_LAST)[:, first[0] :: strides[0], first[1] :: strides[1]]
            (top, down), (left, across) = (
                divmod(pixel + before, stride)
                for pixel, (before, _), stride in zip(first, self.window.padding, strides)
            )
            _, height, width, _ = pixels.shape
            cells = filters[down :: strides[0], across :: strides[1], :width][::-1, ::-1]
            if not cells.size:
                yield fill(pixels)
                continue
            top += margins.padding[0][0] + 1 - cells.shape[0]
            left += margins.padding[1][0] + 1 - cells.shape[1]
            patches = _cells(Window((cells.shape[0], cells.shape[1])), canvas[..., top:, left:])
            sums = pixels if part is None else part[:, :height, :width]
            yield _sum_products(patches[:, :height, ..., :width, :], cells, sums)
            if part is not None:
                yield partial(np.copyto, pixels, sums)

    def flops(self, dy: Spec, filters: Spec) -> int:
        return _flops(self.window, dy)
