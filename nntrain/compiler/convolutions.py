"""Which way a convolution, or one of its gradients, is computed."""

import functools
import math

from nntrain.compiler import cost
from nntrain.compiler.target import Target
from nntrain.graph import BATCH, Node, Shape, Value, outer
from nntrain.graph.core import Slice, Unslice
from nntrain.ops import winograd
from nntrain.ops.convolution import Convolution, Convolve, ConvolveBack, FilterGradient, convolve
from nntrain.ops.dense import copying_pays
from nntrain.ops.depthwise import Depthwise, DepthwiseBack, DepthwiseFilterGradient
from nntrain.ops.window import CHANNELS_LAST, Window
from nntrain.ops.winograd_blocks import BlockedOuter, BlockedProduct


class Convolutions:
    def __init__(self, target: Target) -> None:
        self.target = target
        # Both gradients of a convolution start from the points of the output's gradient.
        self.gradient_points = functools.cache(_points)

    def rule(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        y = self.faster(node.op, node, *inputs) if isinstance(node.op, Convolution) else None
        return y and y.contiguous(node.outputs[0].spec.order)

    def faster(self, op: Convolution, node: Node, a: Value, b: Value) -> Value | None:
        window, (result,) = op.window, node.outputs
        x = result.shape if isinstance(op, ConvolveBack) else a.shape
        filters = (result if isinstance(op, FilterGradient) else b).shape
        if op.groups > 1:
            is_depthwise = op.groups == filters[0] == x[1] and window.dilation == (1, 1)
            return _depthwise(op, a, b) if is_depthwise else None
        if window.size == (1, 1) and not window.pads:
            return _pointwise(op, a, b, result, self.target.batch)
        if self.winograd_pays(window, x, filters):
            return self.winograd(op, a, b, x)
        if not isinstance(op, ConvolveBack):
            return None
        if gathered := _reversed(op, a, b):
            return gathered
        rows = self.target.batch * a.spec.size // filters[0]
        pays = copying_pays(rows, (filters[0], b.spec.size // filters[0]))
        return op(a, b.contiguous(CHANNELS_LAST)) if pays else None

    def winograd_pays(self, window: Window, x: Shape, filters: Shape) -> bool:
        if (
            window.stride != (1, 1)
            or window.dilation != (1, 1)
            or not {*window.size} <= {2, 3, 4, 5}
        ):
            return False
        if self.target.eager:
            return True
        (down, across), _ = winograd.bands(window, x)
        count, channels = filters[:2]
        points, positions = (
            down.patches * across.patches * winograd.POINTS**2,
            math.prod(window.positions(x)),
        )
        direct = positions * window.cells * channels * (2 * count * cost.FLOP + 4 * cost.FAR_BYTE)
        fast = points * (2 * channels * count * cost.FLOP + 8 * (channels + count) * cost.FAR_BYTE)
        setup = 8 * winograd.POINTS**2 * channels * count * cost.FAR_BYTE
        return self.target.batch * (direct - fast) > setup

    def winograd(self, op: Convolution, a: Value, b: Value, x: Shape) -> Value:
        of_input, of_output = winograd.bands(op.window, x)
        if isinstance(op, FilterGradient):
            a, b = _points(a, of_input), self.gradient_points(b, of_output)
            if self.is_wide(a.shape[-1], b.shape[-1]):
                cells = BlockedOuter(op.window.size)(a, b)
            else:
                cells = winograd.filters_from_points(winograd.PointOuter()(a, b), op.window.size)
            return cells.transpose(3, 2, 0, 1)
        if isinstance(op, Convolve):
            points, cells, back = _points(a, of_input), b.transpose(2, 3, 1, 0), of_output
        else:
            points, cells, back = (
                self.gradient_points(a, of_output),
                b.transpose(2, 3, 0, 1),
                of_input,
            )
        if self.is_wide(*b.shape[:2]):
            return winograd.FromPoints(back)(BlockedProduct()(points, cells))
        return winograd.FromPoints(back)(
            winograd.PointProduct()(points, winograd.filters_to_points(cells))
        )

    def is_wide(self, *channels: int) -> bool:
        return 4 * winograd.POINTS**2 * math.prod(channels) > self.target.cache


def _points(image: Value, bands: winograd.Bands) -> Value:
    return winograd.ToPoints(bands)(image.contiguous(CHANNELS_LAST))


def _pointwise(op: Convolution, a: Value, b: Value, result: Value, batch: int) -> Value:
    """A 1x1 convolution is a matrix product over the pixels that its stride picks."""
    down, across = op.window.stride

    def pixels(x: Value) -> Value:
        return x.slice(2, 0, None, down).slice(3, 0, None, across).transpose(*CHANNELS_LAST)

    if isinstance(op, FilterGradient):
        return outer(pixels(a), b.transpose(*CHANNELS_LAST)).swapaxes(0, 1).reshape(*result.shape)
    matrix = b.reshape(*b.shape[:2])
    if isinstance(op, Convolve):
        return (pixels(a) @ matrix.swapaxes(0, 1)).transpose(0, 3, 1, 2)
    if copying_pays(batch * a.spec.size // a.shape[1], matrix.shape):
        matrix = matrix.contiguous()
    dx = (a.transpose(*CHANNELS_LAST) @ matrix).transpose(0, 3, 1, 2)
    for axis, step in ((3, across), (2, down)):
        if dx.shape[axis] != (size := result.shape[axis]):
            spread = result.spec.like((BATCH, *dx.shape[1:axis], size, *dx.shape[axis + 1 :]))
            dx = Unslice(Slice(axis, range(0, size, step)), spread)(dx)
    return dx


def _depthwise(op: Convolution, a: Value, b: Value) -> Value:
    if isinstance(op, FilterGradient):
        return DepthwiseFilterGradient(op.window)(a, b).sum(2, keepdims=True).transpose(3, 2, 0, 1)

    def repeated(width: int) -> Value:
        return (
            b.transpose(2, 3, 1, 0).broadcast_to((*op.window.size, width, op.groups)).contiguous()
        )

    if isinstance(op, ConvolveBack):
        return DepthwiseBack(op.window, op.image)(
            a, repeated(-(-op.image[1] // op.window.stride[1]))
        )
    return Depthwise(op.window)(a, repeated(op.window.positions(a.shape)[1]))


def _reversed(op: ConvolveBack, dy: Value, filters: Value) -> Value | None:
    """Without a stride, the input's gradient is a convolution: it gathers instead of scattering."""
    window = op.window
    down, across = (
        (e - 1 - before, e - 1 - after) for e, (before, after) in zip(window.extent, window.padding)
    )
    count, channels = filters.shape[:2]
    if (
        window.stride != (1, 1)
        or min(*down, *across) < 0
        or channels * count > 128 * 128
        or count > 4 * channels
    ):
        return None
    flipped = filters.flip(2).flip(3).swapaxes(0, 1)
    return convolve(dy, flipped, Window(window.size, (1, 1), window.dilation, (down, across)))
