"""Matrix products and convolutions as sums of products over strided axes. Nothing is copied."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from nntrain.graph import Broadcast, MatMul, Op, Outer, Pad, Spec, Value
from nntrain.ops.convolution import Convolution, Convolve, ConvolveTransposed, FilterGradient
from nntrain.ops.window import CHANNELS_LAST


class ProductAxis(NamedTuple):
    size: int
    a: int
    """The stride in the first operand."""
    b: int
    result: int | None = None
    """The axis of the result that it walks along. Without one, it is summed over."""
    step: int = 1


class Product(NamedTuple):
    axes: Sequence[ProductAxis]
    offsets: tuple[int, int] = (0, 0)
    """Where it starts in the two operands."""
    corner: Mapping[int, int] = MappingProxyType({})
    """Where it starts along the axes of the result."""


class PanelProduct(Op):
    """(batch, depth) times a matrix that is packed already, as (panel, depth, column)."""

    def results(self, a: Spec, b: Spec) -> Spec:
        return Spec.of((a.shape[0], b.shape[0] * b.shape[2]), a.dtype)

    def flops(self, a: Spec, b: Spec) -> int:
        return 2 * b.size


def padded(x: Value, padding: Sequence[tuple[int, int]], value: float = 0) -> Value:
    """Images with their padding, and with their channels last if those can fill a vector."""
    order = CHANNELS_LAST if x.shape[1] >= 4 else x.spec.order
    if any(map(any, padding)):
        return Pad(((0, 0), (0, 0), *padding), value, order, (1, 1, 1, 1))(x)
    return x if x.spec.strides[1] == 1 or order != CHANNELS_LAST else x.contiguous(order)


def is_product(op: Op) -> bool:
    return isinstance(op, MatMul | PanelProduct | Outer | Convolution)


def products_of(op: Op, a: Spec, b: Spec) -> Iterator[Product]:
    """Together, they cover the result once. A convolution's input must hold its padding."""
    if isinstance(op, MatMul):
        yield _matmul(op, a, b)
    elif isinstance(op, PanelProduct):
        (count, depth, width), (panel, row, _) = b.shape, b.strides
        columns = ProductAxis(count, 0, panel, 1, width), ProductAxis(width, 0, 1, 1)
        rows = [ProductAxis(a.shape[0], a.strides[0], 0, 0), ProductAxis(depth, a.strides[1], row)]
        yield Product([*rows, *columns])
    elif isinstance(op, Outer):
        rows = [ProductAxis(*axis) for axis in zip(a.shape[:-1], a.strides, b.strides)]
        of_a, of_b = (a.shape[-1], a.strides[-1], 0, 0), (b.shape[-1], 0, b.strides[-1], 1)
        yield Product([ProductAxis(*of_a), ProductAxis(*of_b), *rows])
    elif isinstance(op, ConvolveTransposed):
        yield from _transposed(op, a, b)
    else:
        assert isinstance(op, Convolve | FilterGradient)
        yield _convolve(op, a, b) if isinstance(op, Convolve) else _filter_gradient(op, a, b)


def _matmul(op: MatMul, a: Spec, b: Spec) -> Product:
    *stack, rows, columns = op.results(a, b).shape
    a, b = (Broadcast((*stack, *x.shape[-2:])).results(x) for x in (a, b))
    axes = [ProductAxis(size, a.strides[n], b.strides[n], n) for n, size in enumerate(stack)]
    return Product(
        [
            *axes,
            ProductAxis(rows, a.strides[-2], 0, len(stack)),
            ProductAxis(columns, 0, b.strides[-1], len(stack) + 1),
            ProductAxis(a.shape[-1], a.strides[-1], b.strides[-2]),
        ]
    )


def _convolve(op: Convolve, x: Spec, w: Spec) -> Product:
    window, count, channels = op.window, w.shape[0] // op.groups, w.shape[1]
    axes = [
        ProductAxis(x.shape[0], x.strides[0], 0, 0),
        ProductAxis(op.groups, x.strides[1] * channels, w.strides[0] * count, 1, count),
        ProductAxis(count, 0, w.strides[0], 1),
        ProductAxis(channels, x.strides[1], w.strides[1]),
    ]
    for n, positions in enumerate(window.positions(x.shape)):
        across = x.strides[2 + n]
        axes.append(ProductAxis(positions, across * window.stride[n], 0, 2 + n))
        axes.append(ProductAxis(window.size[n], across * window.dilation[n], w.strides[2 + n]))
    return Product(axes)


def _filter_gradient(op: FilterGradient, x: Spec, dy: Spec) -> Product:
    window, count, channels = op.window, dy.shape[1] // op.groups, x.shape[1] // op.groups
    axes = [
        ProductAxis(x.shape[0], x.strides[0], dy.strides[0]),
        ProductAxis(op.groups, x.strides[1] * channels, dy.strides[1] * count, 0, count),
        ProductAxis(count, 0, dy.strides[1], 0),
        ProductAxis(channels, x.strides[1], 0, 1),
    ]
    for n in range(2):
        across = x.strides[2 + n]
        axes.append(ProductAxis(dy.shape[2 + n], across * window.stride[n], dy.strides[2 + n]))
        axes.append(ProductAxis(window.size[n], across * window.dilation[n], 0, 2 + n))
    return Product(axes)


def _transposed(op: ConvolveTransposed, y: Spec, w: Spec) -> Iterator[Product]:
    """The pixels at one offset within the stride meet only some cells, so each is a convolution."""
    window, count, channels = op.window, w.shape[0] // op.groups, w.shape[1]
    for first in itertools.product(*map(range, map(min, window.stride, op.image))):
        axes = [
            ProductAxis(y.shape[0], y.strides[0], 0, 0),
            ProductAxis(op.groups, y.strides[1] * count, w.strides[0] * count, 1, channels),
            ProductAxis(channels, 0, w.strides[1], 1),
            ProductAxis(count, y.strides[1], w.strides[0]),
        ]
        in_y = in_w = 0
        for n, pixel in enumerate(first):
            stride, dilation, padded = (
                window.stride[n],
                window.dilation[n],
                pixel + window.padding[n][0],
            )
            cells = [k for k in range(window.size[n]) if (padded - k * dilation) % stride == 0]
            common, last = math.gcd(stride, dilation), max(cells, default=0)
            along_y, along_w = y.strides[2 + n], w.strides[2 + n]
            axes.append(
                ProductAxis(len(range(pixel, op.image[n], stride)), along_y, 0, 2 + n, stride)
            )
            axes.append(
                ProductAxis(len(cells), along_y * dilation // common, -along_w * stride // common)
            )
            in_y += (padded - last * dilation) // stride * along_y
            in_w += last * along_w
        yield Product(axes, (in_y, in_w), dict(enumerate(first, 2)))
