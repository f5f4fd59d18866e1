"""Which way a convolution, or one of its gradients, is computed."""

import math

from nntrain.backends.numpy.kernels import im2col_convolution, winograd  # noqa: F401, as importing registers them
from nntrain.backends.numpy.kernels.core import copying_pays
from nntrain.backends.numpy.kernels.depthwise import (
    Depthwise,
    DepthwiseFilterGradient,
    DepthwiseTransposed,
)
from nntrain.backends.numpy.kernels.winograd_blocks import BlockedOuter, BlockedProduct
from nntrain.backends.numpy.registry import SPEEDS, Selection, selects
from nntrain.backends.winograd import suits
from nntrain.compiler import Target
from nntrain.graph import Shape, Value, outer, spread
from nntrain.ops.convolution import (
    Convolution,
    Convolve,
    ConvolveTransposed,
    FilterGradient,
    convolve,
)
from nntrain.ops.window import CHANNELS_LAST, Window


@selects(Convolve, ConvolveTransposed, FilterGradient)
def _select(
    selection: Selection, op: Convolution, results: tuple[Value], a: Value, b: Value
) -> Value | None:
    y = _faster(selection, op, results[0], a, b)
    return y and y.contiguous(results[0].spec.order)


def _faster(
    selection: Selection, op: Convolution, result: Value, a: Value, b: Value
) -> Value | None:
    """A faster way than im2col, if there is one."""
    window, target = op.window, selection.target
    x = result.shape if isinstance(op, ConvolveTransposed) else a.shape
    filters = (result if isinstance(op, FilterGradient) else b).shape
    if op.groups > 1:
        is_depthwise = op.groups == filters[0] == x[1] and window.dilation == (1, 1)
        return _depthwise(op, a, b) if is_depthwise else None
    if window.size == (1, 1) and not window.pads:
        return _pointwise(op, a, b, result, target.batch)
    if _winograd_pays(target, window, x, filters):
        return _winograd(selection, op, a, b, x)
    if not isinstance(op, ConvolveTransposed):
        return None
    if gathered := _reversed(op, a, b):
        return gathered
    rows = target.batch * a.spec.size // filters[0]
    pays = copying_pays(rows, (filters[0], b.spec.size // filters[0]))
    return op(a, b.contiguous(CHANNELS_LAST)) if pays else None


def _winograd_pays(target: Target, window: Window, x: Shape, filters: Shape) -> bool:
    if not suits(window):
        return False
    if target.eager:
        return True
    (down, across), _ = winograd.bands(window, x)
    (count, channels), flop, byte = filters[:2], SPEEDS.flop, SPEEDS.memory_byte
    points = down.patches * across.patches * winograd.POINTS**2
    cells = math.prod(window.positions(x)) * window.cells
    direct = cells * channels * (2 * count * flop + 4 * byte)
    fast = points * (2 * channels * count * flop + 8 * (channels + count) * byte)
    setup = 8 * winograd.POINTS**2 * channels * count * byte
    return target.batch * (direct - fast) > setup


def _winograd(selection: Selection, op: Convolution, a: Value, b: Value, x: Shape) -> Value:
    def is_wide(*channels: int) -> bool:
        return 4 * winograd.POINTS**2 * math.prod(channels) > selection.target.cache

    of_input, of_output = winograd.bands(op.window, x)
    # Both gradients of a convolution start from the points of the output's gradient.
    if isinstance(op, FilterGradient):
        a, b = _points(a, of_input), selection.once(_points, b, of_output)
        if is_wide(a.shape[-1], b.shape[-1]):
            cells = BlockedOuter(op.window.size)(a, b)
        else:
            cells = winograd.filters_from_points(winograd.PointOuter()(a, b), op.window.size)
        return cells.transpose(3, 2, 0, 1)
    if isinstance(op, Convolve):
        points, cells, back = _points(a, of_input), b.transpose(2, 3, 1, 0), of_output
    else:
        points = selection.once(_points, a, of_output)
        cells, back = b.transpose(2, 3, 0, 1), of_input
    if is_wide(*b.shape[:2]):
        return winograd.FromPoints(back)(BlockedProduct()(points, cells))
    products = winograd.PointProduct()(points, winograd.filters_to_points(cells))
    return winograd.FromPoints(back)(products)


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
        dx = spread(dx, axis, range(0, result.shape[axis], step), result.shape[axis])
    return dx


def _depthwise(op: Convolution, a: Value, b: Value) -> Value:
    if isinstance(op, FilterGradient):
        return DepthwiseFilterGradient(op.window)(a, b).sum(2, keepdims=True).transpose(3, 2, 0, 1)

    def repeated(width: int) -> Value:
        return (
            b.transpose(2, 3, 1, 0).broadcast_to((*op.window.size, width, op.groups)).contiguous()
        )

    if isinstance(op, ConvolveTransposed):
        return DepthwiseTransposed(op.window, op.image)(
            a, repeated(-(-op.image[1] // op.window.stride[1]))
        )
    return Depthwise(op.window)(a, repeated(op.window.positions(a.shape)[1]))


def _reversed(op: ConvolveTransposed, dy: Value, filters: Value) -> Value | None:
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
