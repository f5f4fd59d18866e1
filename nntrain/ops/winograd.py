"""Winograd's convolution: 36 products for a patch of 4x4 outputs of a 3x3 filter, not 144.

Images and filters go to their values at 6x6 points of a polynomial; there the convolution is a
matrix product over channels at each point. Along one axis, each transform is a banded matrix that
takes in the patches' overlap, the padding and any ragged edge. So an image is transformed by two
products, with no copy, and the gradients are the same ops with the matrices transposed.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nntrain.graph import BATCH, Array, Call, Op, Parts, Spec, Value, constant
from nntrain.graph.kernels import product, reshaped
from nntrain.ops.window import CHANNELS_LAST, Pair, Window

POINTS = 6
_BAND = 2 * POINTS
"""The rows of a banded matrix that go into one product."""
_BLOCK = 64
"""The filters or channels of a wide layer that are transformed at once."""


def _evaluation(terms: int) -> Array:
    """From a polynomial's coefficients to its values. These points lose the least to rounding."""
    finite = np.vander([0, 1, -1, 0.5, -2], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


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
        step = POINTS + 1 - self.kernel
        block = np.linalg.inv(_evaluation(POINTS)).T if self.reads else _evaluation(step)
        padded = np.zeros(
            (self.patches, POINTS, self.before + self.size + self.patches * step + POINTS)
        )
        for patch in range(self.patches):
            padded[patch, :, patch * step :][:, : block.shape[1]] = np.where(
                abs(block) > 1e-9, block, 0
            )
        return padded[..., self.before :][..., : self.size].reshape(-1, self.size).astype(dtype)


Bands = tuple[Band, Band]


def bands(window: Window, image: tuple[int, ...]) -> tuple[Bands, Bands]:
    """Those of the input and those of the output, each for height and width."""
    inputs, outputs = [], []
    for size, positions, kernel, (before, _) in zip(
        image[-2:], window.positions(image), window.size, window.padding
    ):
        patches = -(-positions // (POINTS + 1 - kernel))
        inputs.append(Band(size, patches, kernel, before, True))
        outputs.append(Band(positions, patches, kernel, 0, False))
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

    def halfway(self, channels: int, dtype: np.dtype[Any]) -> Spec:
        down, across = self.bands
        return Spec.of((BATCH, down.patches, POINTS, across.size, channels), dtype)

    def views(self, image: Array, halfway: Array, points: Array) -> tuple[Array, Array, Array]:
        """The image and the halfway result by rows, and the points by the latter's columns."""
        count, channels, height, _ = image.shape
        down, across = self.bands
        points = reshaped(points, count, down.patches, across.patches * POINTS, POINTS, channels)
        rows = reshaped(image.transpose(CHANNELS_LAST), count, height, -1)
        return rows, reshaped(halfway, count, down.patches * POINTS, -1), points.swapaxes(2, 3)


@dataclass(frozen=True)
class ToPoints(Transform):
    def buffers(self, image: Spec) -> dict[str, Spec]:
        patches, channels = self.bands[0].patches * self.bands[1].patches, image.shape[1]
        out = Spec.of((BATCH, patches, POINTS**2, channels), image.dtype)
        return {"out": out, "halfway": self.halfway(channels, image.dtype)}

    def calls(self, image: Array, *, out: Array, halfway: Array) -> Iterator[Call]:
        rows, halfway_rows, points = self.views(image, halfway, out)
        yield from _banded(self.bands[0].matrix(out.dtype), rows, halfway_rows)
        yield from _banded(self.bands[1].matrix(out.dtype), halfway, points)


@dataclass(frozen=True)
class FromPoints(Transform):
    def buffers(self, points: Spec) -> dict[str, Spec]:
        shape = (BATCH, points.shape[-1], self.bands[0].size, self.bands[1].size)
        out = Spec.of(shape, points.dtype, CHANNELS_LAST)
        return {"out": out, "halfway": self.halfway(points.shape[-1], points.dtype)}

    def calls(self, points: Array, *, out: Array, halfway: Array) -> Iterator[Call]:
        rows, halfway_rows, points = self.views(out, halfway, points)
        yield from _banded(self.bands[1].matrix(out.dtype).T, points, halfway)
        yield from _banded(self.bands[0].matrix(out.dtype).T, halfway_rows, rows)


def _by_point(x: Array) -> Array:
    """(point, patches of all samples, channel)."""
    return reshaped(x, -1, *x.shape[2:]).swapaxes(0, 1)


@dataclass(frozen=True)
class PointProduct(Op):
    """At each point, the patches times that point's (channels, filters)."""

    def buffers(self, x: Spec, filters: Spec) -> dict[str, Spec]:
        return {"out": Spec.of((*x.shape[:3], filters.shape[-1]), x.dtype)}

    def calls(self, x: Array, filters: Array, *, out: Array) -> Iterator[Call]:
        yield from product(_by_point(x), filters, _by_point(out))

    def flops(self, x: Spec, filters: Spec) -> int:
        return 2 * x.size * filters.shape[-1]

    def parts(self, x: Spec, filters: Spec) -> Parts:
        return Parts((2, 0), 2)


@dataclass(frozen=True)
class PointOuter(Op):
    """The gradient of PointProduct's filters."""

    def buffers(self, x: Spec, dy: Spec) -> dict[str, Spec]:
        return {"out": Spec.of((*x.shape[2:], dy.shape[-1]), x.dtype)}

    def calls(self, x: Array, dy: Array, *, out: Array) -> Iterator[Call]:
        yield from product(_by_point(x).mT, _by_point(dy), out)

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * x.size * dy.shape[-1]

    def parts(self, x: Spec, dy: Spec) -> Parts:
        return Parts((2, 2), 0)


def _filter_transform(size: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """(points, cells). Points count along the width first, as the images' do."""
    both = np.einsum("ia,jb->jiab", _evaluation(size[0]), _evaluation(size[1]))
    return both.reshape(POINTS**2, -1).astype(dtype)


def filters_to_points(cells: Value) -> Value:
    """(kh, kw, channel, filter) to (point, channel, filter)."""
    transform = constant(_filter_transform(cells.shape, cells.dtype), cells.dtype)
    points = transform @ cells.reshape(transform.shape[1], cells.shape[2] * cells.shape[3])
    return points.reshape(POINTS**2, *cells.shape[2:])


def filters_from_points(points: Value, size: Pair) -> Value:
    """The transpose of `filters_to_points`."""
    transform = constant(_filter_transform(size, points.dtype).T, points.dtype)
    cells = transform @ points.reshape(POINTS**2, points.shape[1] * points.shape[2])
    return cells.reshape(*size, *points.shape[1:])


def _blocks(size: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK)]


def _front(scratch: Array, *shape: int) -> Array:
    return reshaped(reshaped(scratch, -1)[: math.prod(shape)], *shape)


@dataclass(frozen=True)
class BlockedProduct(Op):
    """PointProduct with `filters_to_points` inside, a block at a time.

    At the points, filters are four times as large: those of a wide layer would leave the cache.
    """

    def buffers(self, x: Spec, cells: Spec) -> dict[str, Spec]:
        *size, channels, count = cells.shape
        return {
            "out": Spec.of((*x.shape[:3], count), x.dtype),
            "block": Spec.of((*size, channels, _BLOCK), x.dtype),
            "points": Spec.of((POINTS, channels, _BLOCK), x.dtype),
        }

    def calls(
        self, x: Array, cells: Array, *, out: Array, block: Array, points: Array
    ) -> Iterator[Call]:
        transform = _filter_transform(cells.shape, x.dtype)
        for filters in _blocks(cells.shape[-1]):
            own = _front(block, *cells[..., filters].shape)
            values = _front(points, POINTS, *own.shape[2:])
            yield partial(np.copyto, own, cells[..., filters])
            for start in range(0, POINTS**2, POINTS):
                some = slice(start, start + POINTS)
                yield from product(
                    transform[some],
                    reshaped(own, transform.shape[1], -1),
                    reshaped(values, POINTS, -1),
                )
                yield from product(_by_point(x)[some], values, _by_point(out)[some, :, filters])

    def flops(self, x: Spec, cells: Spec) -> int:
        return 2 * x.size * cells.shape[-1]

    def rounds(self, x: Spec, cells: Spec) -> int:
        return POINTS

    def parts(self, x: Spec, cells: Spec) -> Parts:
        return Parts((None, 3), 3)


@dataclass(frozen=True)
class BlockedOuter(Op):
    """PointOuter with `filters_from_points` inside, a block at a time."""

    size: Pair

    def buffers(self, x: Spec, dy: Spec) -> dict[str, Spec]:
        return {
            "out": Spec.of((*self.size, x.shape[-1], dy.shape[-1]), x.dtype),
            "block": Spec.of((*dy.shape[:3], _BLOCK), x.dtype),
            "points": Spec.of((POINTS**2, _BLOCK, _BLOCK), x.dtype),
        }

    def calls(
        self, x: Array, dy: Array, *, out: Array, block: Array, points: Array
    ) -> Iterator[Call]:
        transform = _filter_transform(self.size, x.dtype).T.copy()
        by_channel = reshaped(out, -1, *out.shape[2:]).swapaxes(0, 1)
        for filters in _blocks(dy.shape[-1]):
            own = _front(block, *_by_point(dy)[..., filters].shape)
            yield partial(np.copyto, own, _by_point(dy)[..., filters])
            for channels in _blocks(x.shape[-1]):
                target = by_channel[channels, :, filters]
                values = _front(points, POINTS**2, len(target), target.shape[-1])
                yield from product(_by_point(x)[..., channels].mT, own, values)
                yield from product(transform, values.swapaxes(0, 1), target)

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * x.size * dy.shape[-1]

    def parts(self, x: Spec, dy: Spec) -> Parts:
        return Parts((None, 3), 3)
