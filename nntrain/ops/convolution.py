"""Convolution and its two gradients. Each is a matrix product with the windows' cells (im2col)."""

from dataclasses import dataclass

from nntrain.graph import BATCH, Op, Partition, ShapeError, Spec, Value
from nntrain.ops.window import CHANNELS_LAST, Im2Col, Pair, Window, col2im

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
    return ConvolveTransposed(window, groups, image)(y, filters)


def filter_gradient(x: Value, dy: Value, window: Window, groups: int) -> Value:
    return FilterGradient(window, groups)(x, dy.contiguous(CHANNELS_LAST))


@dataclass(frozen=True)
class Convolution(Op):
    """What the three ops share: their operands as a matrix for each group."""

    window: Window
    groups: int

    def columns(self, x: Value) -> Value:
        """Images as (batch, group, position, cell and channel)."""
        cells = Im2Col(self.window)(x)
        _, count, channels, rows, across = cells.shape
        channels, positions = channels // self.groups, rows * across
        grouped = cells.reshape(BATCH, count, self.groups, channels, positions)
        return grouped.transpose(0, 2, 4, 1, 3).reshape(
            BATCH, self.groups, positions, count * channels
        )

    def matrices(self, filters: Value) -> Value:
        """Filters as (group, cell and channel, filter)."""
        count, channels, cells = (
            filters.shape[0] // self.groups,
            filters.shape[1],
            self.window.cells,
        )
        grouped = filters.reshape(self.groups, count, channels, cells)
        return grouped.transpose(0, 3, 2, 1).reshape(self.groups, cells * channels, count)

    def pixels(self, y: Value) -> Value:
        """Results as (batch, group, position, filter)."""
        _, count, rows, across = y.shape
        return y.reshape(BATCH, self.groups, count // self.groups, rows * across).swapaxes(2, 3)


class Convolve(Convolution):
    def results(self, x: Spec, filters: Spec) -> Spec:
        shape = (BATCH, filters.shape[0], *self.window.positions(x.shape))
        return Spec.of(shape, x.dtype, CHANNELS_LAST)

    def decompose(self, x: Value, filters: Value) -> Value:
        pixels = self.columns(x) @ self.matrices(filters)
        return pixels.swapaxes(2, 3).reshape(*self.results(x.spec, filters.spec).shape)

    def grad(self, dy: Value, y: Value, x: Value, filters: Value) -> tuple[Value, Value]:
        dy, image = dy.contiguous(CHANNELS_LAST), (x.shape[2], x.shape[3])
        dfilters = filter_gradient(x, dy, self.window, self.groups)
        return convolve_transposed(dy, filters, self.window, image, self.groups), dfilters

    def flops(self, x: Spec, filters: Spec) -> int:
        rows, columns = self.window.positions(x.shape)
        return 2 * rows * columns * filters.size

    def partition(self, x: Spec, filters: Spec) -> Partition | None:
        return Partition((None, 0), 1) if self.groups == 1 else None


@dataclass(frozen=True)
class ConvolveTransposed(Convolution):
    image: Pair

    def results(self, y: Spec, filters: Spec) -> Spec:
        return Spec.of((BATCH, filters.shape[1] * self.groups, *self.image), y.dtype, CHANNELS_LAST)

    def decompose(self, y: Value, filters: Value) -> Value:
        columns = self.pixels(y) @ self.matrices(filters).swapaxes(1, 2)
        count, channels = self.window.cells, filters.shape[1]
        grouped = columns.reshape(*columns.shape[:3], count, channels).transpose(0, 3, 1, 4, 2)
        cells = grouped.reshape(BATCH, count, self.groups * channels, *y.shape[2:])
        return col2im(cells, self.window, self.image)

    def grad(self, dx: Value, x: Value, y: Value, filters: Value) -> tuple[Value, Value]:
        dfilters = filter_gradient(dx, y, self.window, self.groups)
        return convolve(dx, filters, self.window, self.groups), dfilters

    def flops(self, y: Spec, filters: Spec) -> int:
        return 2 * y.shape[2] * y.shape[3] * filters.size


class FilterGradient(Convolution):
    def results(self, x: Spec, dy: Spec) -> Spec:
        shape = (dy.shape[1], x.shape[1] // self.groups, *self.window.size)
        return Spec.of(shape, x.dtype, FILTER_ORDER)

    def decompose(self, x: Value, dy: Value) -> Value:
        shape = self.results(x.spec, dy.spec).shape
        matrices = (self.columns(x).swapaxes(2, 3) @ self.pixels(dy)).sum(0)
        grouped = matrices.reshape(self.groups, self.window.cells, shape[1], matrices.shape[2])
        return grouped.transpose(0, 3, 2, 1).reshape(*shape)

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * dy.size * self.window.cells * x.shape[1] // self.groups

    def partition(self, x: Spec, dy: Spec) -> Partition | None:
        return Partition((None, 1), 0) if self.groups == 1 else None
