"""Winograd's convolution: 36 products for a patch of 4x4 outputs of a 3x3 filter, not 144.

Images and filters go to their values at 6x6 points of a polynomial; there the convolution is a
matrix product over channels at each point. Along one axis, each transform is a banded matrix that
takes in the patches' overlap, the padding and any ragged edge. So an image is transformed by two
products, with no copy, and the gradients are the same ops with the matrices transposed.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import product, reshaped
from nntrain.backends.numpy.registry import kernel
from nntrain.backends.winograd import POINTS, evaluation, outputs_of, reading
from nntrain.graph import BATCH, Array, Op, Partition, Spec, Value, constant
from nntrain.ops.window import CHANNELS_LAST, Pair, Window

_BAND = 2 * POINTS
"""The rows of a banded matrix that go into one product."""


class Band(NamedTuple):
    """The transform along one axis of an input (`reads`) or of an output."""

    size: int
    patches: int
    kernel: int
    before: int
    reads: bool

    @functools.cache  # noqa: B019, as there are few distinct bands
    def matrix(self, dtype: np.dtype[Any]) -> Array:
        """(patches · points, size)."""
        step = outputs_of(self.kernel)
        block = reading() if self.reads else evaluation(step)
        padded = np.zeros(
            (self.patches, POINTS, self.before + self.size + self.patches * step + POINTS)
        )
        for patch in range(self.patches):
            padded[patch, :, patch * step :][:, : block.shape[1]] = block
        return padded[..., self.before :][..., : self.size].reshape(-1, self.size).astype(dtype)


Bands = tuple[Band, Band]


def bands(window: Window, image: tuple[int, ...]) -> tuple[Bands, Bands]:
    """Those of the input and those of the output, each for height and width."""
    inputs, outputs = [], []
    for size, positions, cells, (before, _) in zip(
        image[-2:], window.positions(image), window.size, window.padding
    ):
        patches = -(-positions // outputs_of(cells))
        inputs.append(Band(size, patches, cells, before, True))
        outputs.append(Band(positions, patches, cells, 0, False))
    return (inputs[0], inputs[1]), (outputs[0], outputs[1])


def _banded(matrix: Array, x: Array, out: Array) -> Iterator[Call]:
    """`out = matrix @ x`, a few rows at a time, each with only the columns that are not zero."""
    rows = len(matrix) if min(matrix.shape) <= 16 else _BAND
    for start in range(0, len(matrix), rows):
        part = slice(start, start + rows)
        used = np.flatnonzero(matrix[part].any(0))
        columns = slice(used[0], used[-1] + 1) if used.size else slice(0, 1)
        yield from product(matrix[part, columns], x[..., columns, :], out[..., part, :])


@dataclass(frozen=True)
class Transform(Op):
    """Between an image and its points, which are (batch, patch, point, channel)."""

    bands: Bands

    def halfway(self, channels: int, dtype: np.dtype[Any]) -> dict[str, Spec]:
        """Scratch for an image that is transformed along its height only."""
        down, across = self.bands
        return {"halfway": Spec.of((BATCH, down.patches, POINTS, across.size, channels), dtype)}

    def views(self, image: Array, halfway: Array, points: Array) -> tuple[Array, Array, Array]:
        """The image and the halfway result by rows, and the points by the latter's columns."""
        count, channels, height, _ = image.shape
        down, across = self.bands
        points = reshaped(points, count, down.patches, across.patches * POINTS, POINTS, channels)
        rows = reshaped(image.transpose(CHANNELS_LAST), count, height, -1)
        return rows, reshaped(halfway, count, down.patches * POINTS, -1), points.swapaxes(2, 3)


class ToPoints(Transform):
    def results(self, image: Spec) -> Spec:
        patches = self.bands[0].patches * self.bands[1].patches
        return Spec.of((BATCH, patches, POINTS**2, image.shape[1]), image.dtype)


@kernel(ToPoints, scratch=lambda op, image: op.halfway(image.shape[1], image.dtype))
def _to_points(op: ToPoints, image: Array, out: Array, *, halfway: Array) -> Iterator[Call]:
    rows, halfway_rows, points = op.views(image, halfway, out)
    yield from _banded(op.bands[0].matrix(out.dtype), rows, halfway_rows)
    yield from _banded(op.bands[1].matrix(out.dtype), halfway, points)


class FromPoints(Transform):
    def results(self, points: Spec) -> Spec:
        shape = (BATCH, points.shape[-1], self.bands[0].size, self.bands[1].size)
        return Spec.of(shape, points.dtype, CHANNELS_LAST)


@kernel(FromPoints, scratch=lambda op, points: op.halfway(points.shape[-1], points.dtype))
def _from_points(op: FromPoints, points: Array, out: Array, *, halfway: Array) -> Iterator[Call]:
    rows, halfway_rows, points = op.views(out, halfway, points)
    yield from _banded(op.bands[1].matrix(out.dtype).T, points, halfway)
    yield from _banded(op.bands[0].matrix(out.dtype).T, halfway_rows, rows)


def by_point(x: Array) -> Array:
    """(point, patches of all samples, channel)."""
    return reshaped(x, -1, *x.shape[2:]).swapaxes(0, 1)


class PointProduct(Op):
    """At each point, the patches times that point's (channels, filters)."""

    def results(self, x: Spec, filters: Spec) -> Spec:
        return Spec.of((*x.shape[:3], filters.shape[-1]), x.dtype)

    def flops(self, x: Spec, filters: Spec) -> int:
        return 2 * x.size * filters.shape[-1]

    def partition(self, x: Spec, filters: Spec) -> Partition:
        return Partition((2, 0), 2)


class PointOuter(Op):
    """The gradient of PointProduct's filters."""

    def results(self, x: Spec, dy: Spec) -> Spec:
        return Spec.of((*x.shape[2:], dy.shape[-1]), x.dtype)

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * x.size * dy.shape[-1]

    def partition(self, x: Spec, dy: Spec) -> Partition:
        return Partition((2, 2), 0)


@kernel(PointProduct)
def _point_product(op: PointProduct, x: Array, filters: Array, out: Array) -> Iterator[Call]:
    yield from product(by_point(x), filters, by_point(out))


@kernel(PointOuter)
def _point_outer(op: PointOuter, x: Array, dy: Array, out: Array) -> Iterator[Call]:
    yield from product(by_point(x).mT, by_point(dy), out)


def filter_transform(size: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """(points, cells). Points count along the width first, as the images' do."""
    both = np.einsum("ia,jb->jiab", evaluation(size[0]), evaluation(size[1]))
    return both.reshape(POINTS**2, -1).astype(dtype)


def filters_to_points(cells: Value) -> Value:
    """(kh, kw, channel, filter) to (point, channel, filter)."""
    transform = constant(filter_transform(cells.shape, cells.dtype), cells.dtype)
    points = transform @ cells.reshape(transform.shape[1], cells.shape[2] * cells.shape[3])
    return points.reshape(POINTS**2, *cells.shape[2:])


def filters_from_points(points: Value, size: Pair) -> Value:
    """The transpose of `filters_to_points`."""
    transform = constant(filter_transform(size, points.dtype).T, points.dtype)
    cells = transform @ points.reshape(POINTS**2, points.shape[1] * points.shape[2])
    return cells.reshape(*size, *points.shape[1:])
