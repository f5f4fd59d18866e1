"""A window that slides over height and width: what convolution and pooling have in common."""

from dataclasses import dataclass

import numpy as np

from nntrain.graph import BATCH, Array, Op, ShapeError, Spec, Value

Pair = tuple[int, int]

CHANNELS_LAST = (0, 2, 3, 1)
COLUMNS_ORDER = (0, 1, 3, 4, 2)
"""The layout of im2col's result: for each cell, an image with its channels last."""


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

    def real_cells(self, image: tuple[int, ...]) -> Array:
        """For each position (1, 1, row, column), how many of its cells are no padding."""
        counts = []
        for axis, positions in enumerate(self.positions(image)):
            starts = np.arange(positions) * self.stride[axis] - self.padding[axis][0]
            cells = starts[:, None] + np.arange(self.size[axis]) * self.dilation[axis]
            counts.append(((cells >= 0) & (cells < image[axis - 2])).sum(1))
        return np.outer(*counts)[None, None]


@dataclass(frozen=True)
class Im2Col(Op):
    """(batch, channel, height, width) to the cells: (batch, cell, channel, row, column)."""

    window: Window
    border: float = 0
    """The value of the padding."""

    def results(self, x: Spec) -> Spec:
        shape = (BATCH, self.window.cells, x.shape[1], *self.window.positions(x.shape))
        return Spec.of(shape, x.dtype, COLUMNS_ORDER)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (col2im(dy, self.window, (x.shape[2], x.shape[3])),)


def col2im(columns: Value, window: Window, image: Pair) -> Value:
    """The transpose of `Im2Col`: each cell is added to the pixel that it came from."""
    padded = Col2Im(window, window.padded(image))(columns)
    for axis, (size, (before, _)) in enumerate(zip(image, window.padding), 2):
        padded = padded.slice(axis, before, before + size)
    return padded


@dataclass(frozen=True)
class Col2Im(Op):
    """Its result still has the window's padding."""

    window: Window
    padded: Pair

    def results(self, columns: Spec) -> Spec:
        return Spec.of((BATCH, columns.shape[2], *self.padded), columns.dtype, CHANNELS_LAST)
