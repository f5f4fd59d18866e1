"""Convolution and its two gradients, as matrix products with columns of patches (im2col).

These kernels take any window and any groups. The compiler swaps in faster ones where the shapes
allow, and the tests hold those against these.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.graph import BATCH, Array, Call, Op, Parts, ShapeError, Spec, Value
from nntrain.graph.kernels import copy, product, reshaped
from nntrain.ops.window import CHANNELS_LAST, Pair, Window

FILTER_ORDER = (2, 3, 1, 0)
"""How (filters, channels, height, width) is best stored: as a matrix with a column a filter."""


def convolve(x: Value, filters: Value, window: Window, groups: int = 1) -> Value:
    """Cross-correlate (batch, C, H, W) with (F, C / groups, kh, kw)."""
    if x.shape[1] != filters.shape[1] * groups or filters.shape[0] % groups:
        raise ShapeError(f"has {groups} groups, which must divide its channels and its filters")
    return Convolve(window, groups)(x, filters.contiguous(FILTER_ORDER))


def convolve_transposed(
    y: Value, filters: Value, window: Window, image: Pair, groups: int = 1
) -> Value:
    """The transpose of `convolve` on images of this size: (batch, F, ...) to (batch, C, *image)."""
    y, filters = y.contiguous(CHANNELS_LAST), filters.contiguous(FILTER_ORDER)
    return ConvolveBack(window, groups, image)(y, filters)


def filter_gradient(x: Value, dy: Value, window: Window, groups: int) -> Value:
    return FilterGradient(window, groups)(x, dy.contiguous(CHANNELS_LAST))


@dataclass(frozen=True)
class Convolution(Op):
    """What the three ops share: the columns, a matrix for each group with a row a position."""

    window: Window
    groups: int

    def scratch(self, image: Spec) -> dict[str, Spec]:
        channels, positions = image.shape[1] // self.groups, self.window.positions(image.shape)
        size = self.groups * positions[0] * positions[1] * self.window.cells * channels
        columns = Spec.of((BATCH, size), image.dtype)
        order = None if self.is_planar(channels, positions[1]) else CHANNELS_LAST
        return {"canvas": self.window.canvas(image, order), "columns": columns}

    def is_planar(self, channels: int, across: int) -> bool:
        """Copies are fast along long runs: along a row of the image if a pixel has few channels."""
        longest = 24 if self.window.stride[1] == 1 else 6
        return channels * self.window.size[1] < min(across, longest)

    def layout(self, canvas: Array, columns: Array) -> tuple[Array, Array, Array]:
        """The canvas's patches, the columns in the same shape, and the columns as matrices."""
        patches = self.window.patches(canvas)
        count, channels, rows, across, *cell = patches.shape
        patches = reshaped(
            patches, count, self.groups, channels // self.groups, rows, across, *cell
        )
        depth = self.window.cells * channels // self.groups
        planar = self.is_planar(channels // self.groups, across)
        order = (1, 5, 6, 2, 0, 3, 4) if planar else (1, 0, 3, 4, 5, 6, 2)
        cells = reshaped(columns, *(patches.shape[axis] for axis in order))
        matrices = (
            reshaped(columns, self.groups, depth, -1).mT
            if planar
            else reshaped(columns, self.groups, -1, depth)
        )
        return patches, cells.transpose(np.argsort(order)), matrices

    def gather(self, x: Array, canvas: Array, columns: Array) -> tuple[list[Call], Array]:
        """The calls that fill the columns from images, and the columns as matrices."""
        patches, cells, matrices = self.layout(canvas, columns)
        return [*self.window.paint(x, canvas), copy(patches, cells)], matrices

    def by_group(self, x: Array, order: tuple[int, ...]) -> Array:
        """Images or filters as (groups, rows, filters of the group)."""
        x = x.transpose(order)
        return reshaped(x, -1, self.groups, x.shape[-1] // self.groups).transpose(1, 0, 2)


class Convolve(Convolution):
    def buffers(self, x: Spec, filters: Spec) -> dict[str, Spec]:
        shape = (BATCH, filters.shape[0], *self.window.positions(x.shape))
        return {"out": Spec.of(shape, x.dtype, CHANNELS_LAST), **self.scratch(x)}

    def calls(
        self, x: Array, filters: Array, *, out: Array, canvas: Array, columns: Array
    ) -> Iterator[Call]:
        calls, matrices = self.gather(x, canvas, columns)
        yield from calls
        yield from product(
            matrices, self.by_group(filters, FILTER_ORDER), self.by_group(out, CHANNELS_LAST)
        )

    def grad(self, dy: Value, y: Value, x: Value, filters: Value) -> tuple[Value, Value]:
        dy, image = dy.contiguous(CHANNELS_LAST), (x.shape[2], x.shape[3])
        dfilters = filter_gradient(x, dy, self.window, self.groups)
        return convolve_transposed(dy, filters, self.window, image, self.groups), dfilters

    def flops(self, x: Spec, filters: Spec) -> int:
        rows, columns = self.window.positions(x.shape)
        return 2 * rows * columns * filters.size

    def parts(self, x: Spec, filters: Spec) -> Parts | None:
        return Parts((None, 0), 1) if self.groups == 1 else None


@dataclass(frozen=True)
class ConvolveBack(Convolution):
    image: Pair

    def buffers(self, y: Spec, filters: Spec) -> dict[str, Spec]:
        out = Spec.of((BATCH, filters.shape[1] * self.groups, *self.image), y.dtype, CHANNELS_LAST)
        return {"out": out, **self.scratch(out)}

    def calls(
        self, y: Array, filters: Array, *, out: Array, canvas: Array, columns: Array
    ) -> Iterator[Call]:
        patches, cells, matrices = self.layout(canvas, columns)
        yield from product(
            self.by_group(y, CHANNELS_LAST), self.by_group(filters, FILTER_ORDER).mT, matrices
        )
        yield from self.window.scatter(cells, patches, canvas)
        yield partial(np.copyto, out, self.window.inside(canvas))

    def grad(self, dx: Value, x: Value, y: Value, filters: Value) -> tuple[Value, Value]:
        dfilters = filter_gradient(dx, y, self.window, self.groups)
        return convolve(dx, filters, self.window, self.groups), dfilters

    def flops(self, y: Spec, filters: Spec) -> int:
        return 2 * y.shape[2] * y.shape[3] * filters.size


class FilterGradient(Convolution):
    def buffers(self, x: Spec, dy: Spec) -> dict[str, Spec]:
        shape = (dy.shape[1], x.shape[1] // self.groups, *self.window.size)
        return {"out": Spec.of(shape, x.dtype, FILTER_ORDER), **self.scratch(x)}

    def calls(
        self, x: Array, dy: Array, *, out: Array, canvas: Array, columns: Array
    ) -> Iterator[Call]:
        calls, matrices = self.gather(x, canvas, columns)
        yield from calls
        yield from product(
            matrices.mT, self.by_group(dy, CHANNELS_LAST), self.by_group(out, FILTER_ORDER)
        )

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * dy.size * self.window.cells * x.shape[1] // self.groups

    def parts(self, x: Spec, dy: Spec) -> Parts | None:
        return Parts((None, 1), 0) if self.groups == 1 else None
