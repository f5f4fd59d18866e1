"""A window that slides over height and width: what convolution and pooling have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nntrain.graph import Array, Call, ShapeError, Spec
from nntrain.graph.kernels import copy, fill

Pair = tuple[int, int]

CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    """Top and bottom, left and right."""

    @property
    def cells(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def extent(self) -> Pair:
        height, width = ((k - 1) * d + 1 for k, d in zip(self.size, self.dilation))
        return height, width

    @property
    def pads(self) -> bool:
        return any(map(any, self.padding))

    @property
    def overlaps(self) -> bool:
        return any(extent > stride for extent, stride in zip(self.extent, self.stride))

    def padded(self, image: tuple[int, ...]) -> Pair:
        height, width = (size + sum(pads) for size, pads in zip(image[-2:], self.padding))
        return height, width

    def positions(self, image: tuple[int, ...]) -> Pair:
        """The height and width of the result, for an input whose shape ends in `image`."""
        padded = self.padded(image)
        height, width = ((n - e) // s + 1 for n, e, s in zip(padded, self.extent, self.stride))
        if height < 1 or width < 1:
            raise ShapeError(
                "has a window of {}x{}, larger than its padded input of {}x{}; ".format(
                    *self.extent, *padded
                )
                + "use a smaller window, 'padding = same', or less pooling before it"
            )
        return height, width

    def canvas(self, x: Spec, order: tuple[int, ...] | None = CHANNELS_LAST) -> Spec:
        """Room for `x` with its padding."""
        return Spec.of((*x.shape[:2], *self.padded(x.shape)), x.dtype, order)

    def inside(self, canvas: Array) -> Array:
        (top, bottom), (left, right) = self.padding
        return canvas[..., top : canvas.shape[-2] - bottom, left : canvas.shape[-1] - right]

    def paint(self, x: Array, canvas: Array, border: float = 0) -> Iterator[Call]:
        """Copy `x` into the middle of a canvas. Buffers share memory, so the border is redone."""
        if self.pads:
            yield fill(canvas, border)
        yield partial(np.copyto, self.inside(canvas), x)

    def patches(self, canvas: Array) -> Array:
        """A view of padded images as (batch, channel, row, column, cell's row, cell's column)."""
        *outer, down, across = canvas.strides
        positions = (
            (n - e) // s + 1 for n, e, s in zip(canvas.shape[2:], self.extent, self.stride)
        )
        steps = (down * self.stride[0], across * self.stride[1])
        cells = (down * self.dilation[0], across * self.dilation[1])
        return as_strided(
            canvas, (*canvas.shape[:2], *positions, *self.size), (*outer, *steps, *cells)
        )

    def scatter(self, patches: Array, targets: Array, canvas: Array) -> Iterator[Call]:
        """Make a canvas the sum of `patches`, each in its place; `targets` are its patches."""
        if self.overlaps or targets.size < canvas.size:
            yield fill(canvas)
        if not self.overlaps:
            yield copy(patches, targets)
            return
        for row, column in np.ndindex(self.size):
            target = targets[..., row, column]
            yield partial(np.add, target, patches[..., row, column], target)
