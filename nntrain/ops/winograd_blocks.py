"""Winograd's products for wide layers, with the filters transformed a block at a time.

At the points, filters are four times as large: 37 MB for 512 channels. A block stays in the cache.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.graph import Array, Call, Op, Parts, Spec
from nntrain.graph.kernels import product, reshaped
from nntrain.ops.window import Pair
from nntrain.ops.winograd import POINTS, by_point, filter_transform

_BLOCK = 64


def _blocks(size: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK)]


def _front(scratch: Array, *shape: int) -> Array:
    return reshaped(reshaped(scratch, -1)[: math.prod(shape)], *shape)


class BlockedProduct(Op):
    """PointProduct with `filters_to_points` inside."""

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
        transform = filter_transform(cells.shape, x.dtype)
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
                yield from product(by_point(x)[some], values, by_point(out)[some, :, filters])

    def flops(self, x: Spec, cells: Spec) -> int:
        return 2 * x.size * cells.shape[-1]

    def rounds(self, x: Spec, cells: Spec) -> int:
        return POINTS

    def parts(self, x: Spec, cells: Spec) -> Parts:
        return Parts((None, 3), 3)


@dataclass(frozen=True)
class BlockedOuter(Op):
    """PointOuter with `filters_from_points` inside."""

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
        transform = filter_transform(self.size, x.dtype).T.copy()
        by_channel = reshaped(out, -1, *out.shape[2:]).swapaxes(0, 1)
        for filters in _blocks(dy.shape[-1]):
            own = _front(block, *by_point(dy)[..., filters].shape)
            yield partial(np.copyto, own, by_point(dy)[..., filters])
            for channels in _blocks(x.shape[-1]):
                target = by_channel[channels, :, filters]
                values = _front(points, POINTS**2, len(target), target.shape[-1])
                yield from product(by_point(x)[..., channels].mT, own, values)
                yield from product(transform, values.swapaxes(0, 1), target)

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * x.size * dy.shape[-1]

    def parts(self, x: Spec, dy: Spec) -> Parts:
        return Parts((None, 3), 3)
