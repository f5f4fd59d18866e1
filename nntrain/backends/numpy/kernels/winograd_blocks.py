"""Winograd's products for wide layers, with the filters transformed a block at a time.

At the points, filters are four times as large: 37 MB for 512 channels. A block stays in the cache.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import product, reshaped
from nntrain.backends.numpy.kernels.winograd import POINTS, by_point, filter_transform
from nntrain.backends.numpy.registry import kernel
from nntrain.compiler import Needs
from nntrain.graph import Array, Op, Partition, Spec
from nntrain.ops.window import Pair

_BLOCK = 64


def _blocks(size: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK)]


def _front(scratch: Array, *shape: int) -> Array:
    return reshaped(reshaped(scratch, -1)[: math.prod(shape)], *shape)


class BlockedProduct(Op):
    """PointProduct with `filters_to_points` inside."""

    def results(self, x: Spec, cells: Spec) -> Spec:
        return Spec.of((*x.shape[:3], cells.shape[-1]), x.dtype)

    def flops(self, x: Spec, cells: Spec) -> int:
        return 2 * x.size * cells.shape[-1]

    def partition(self, x: Spec, cells: Spec) -> Partition:
        return Partition((None, 3), 3)


def _product_needs(op: BlockedProduct, x: Spec, cells: Spec) -> Needs:
    block, points = (*cells.shape[:3], _BLOCK), (POINTS, cells.shape[2], _BLOCK)
    return Needs(
        {"block": Spec.of(block, x.dtype), "points": Spec.of(points, x.dtype)}, rounds=POINTS
    )


@kernel(BlockedProduct, needs=_product_needs)
def _blocked_product(
    op: BlockedProduct, x: Array, cells: Array, out: Array, *, block: Array, points: Array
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


@dataclass(frozen=True)
class BlockedOuter(Op):
    """PointOuter with `filters_from_points` inside."""

    size: Pair

    def results(self, x: Spec, dy: Spec) -> Spec:
        return Spec.of((*self.size, x.shape[-1], dy.shape[-1]), x.dtype)

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * x.size * dy.shape[-1]

    def partition(self, x: Spec, dy: Spec) -> Partition:
        return Partition((None, 3), 3)


def _outer_scratch(op: BlockedOuter, x: Spec, dy: Spec) -> dict[str, Spec]:
    block, points = (*dy.shape[:3], _BLOCK), (POINTS**2, _BLOCK, _BLOCK)
    return {"block": Spec.of(block, x.dtype), "points": Spec.of(points, x.dtype)}


@kernel(BlockedOuter, scratch=_outer_scratch)
def _blocked_outer(
    op: BlockedOuter, x: Array, dy: Array, out: Array, *, block: Array, points: Array
) -> Iterator[Call]:
    transform = filter_transform(op.size, x.dtype).T.copy()
    by_channel = reshaped(out, -1, *out.shape[2:]).swapaxes(0, 1)
    for filters in _blocks(dy.shape[-1]):
        own = _front(block, *by_point(dy)[..., filters].shape)
        yield partial(np.copyto, own, by_point(dy)[..., filters])
        for channels in _blocks(x.shape[-1]):
            target = by_channel[channels, :, filters]
            values = _front(points, POINTS**2, len(target), target.shape[-1])
            yield from product(by_point(x)[..., channels].mT, own, values)
            yield from product(transform, values.swapaxes(0, 1), target)
