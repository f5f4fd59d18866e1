"""Any convolution and its gradients, as products with columns that are built anew for each."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import (
    copy,
    product,
    reshaped,
)
from nntrain.backends.numpy.kernels.window import (
    add_patches,
    pad,
    padded_spec,
    patches_of,
    unpadded,
)
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import BATCH, Array, Spec
from nntrain.ops.convolution import (
    FILTER_ORDER,
    Convolution,
    Convolve,
    ConvolveTransposed,
    FilterGradient,
)
from nntrain.ops.window import CHANNELS_LAST


def _scratch(op: Convolution, a: Spec, b: Spec) -> dict[str, Spec]:
    image = op.results(a, b) if isinstance(op, ConvolveTransposed) else a
    (rows, across), channels = op.window.positions(image.shape), image.shape[1]
    order = None if _is_planar(op, channels // op.groups, across) else CHANNELS_LAST
    columns = Spec.of((BATCH, rows * across * op.window.cells * channels), image.dtype)
    return {"padded": padded_spec(op.window, image, order), "columns": columns}


def _is_planar(op: Convolution, channels: int, across: int) -> bool:
    """Copies are fast along long runs: along a row of the image if a pixel has few channels."""
    longest = 24 if op.window.stride[1] == 1 else 6
    return channels * op.window.size[1] < min(across, longest)


def _views(op: Convolution, padded: Array, columns: Array) -> tuple[Array, Array, Array]:
    """The images' patches, the columns in the same shape, and the columns as a matrix a group."""
    patches, groups = patches_of(op.window, padded), op.groups
    count, channels, rows, across, *cell = patches.shape
    patches = reshaped(patches, count, groups, channels // groups, rows, across, *cell)
    depth = op.window.cells * channels // groups
    if _is_planar(op, channels // groups, across):
        order, matrices = (1, 5, 6, 2, 0, 3, 4), reshaped(columns, groups, depth, -1).mT
    else:
        order, matrices = (1, 0, 3, 4, 5, 6, 2), reshaped(columns, groups, -1, depth)
    cells = reshaped(columns, *(patches.shape[axis] for axis in order))
    return patches, cells.transpose(np.argsort(order)), matrices


def _by_group(op: Convolution, x: Array, order: tuple[int, ...]) -> Array:
    """Images or filters as (groups, rows, filters of the group)."""
    x = x.transpose(order)
    return reshaped(x, -1, op.groups, x.shape[-1] // op.groups).transpose(1, 0, 2)


@kernel(Convolve, FilterGradient, scratch=_scratch)
def _convolve(
    op: Convolution, x: Array, other: Array, out: Array, **scratch: Array
) -> Iterator[Call]:
    patches, cells, matrices = _views(op, **scratch)
    yield from pad(op.window, x, scratch["padded"])
    yield copy(patches, cells)
    orders = FILTER_ORDER, CHANNELS_LAST
    if isinstance(op, FilterGradient):
        matrices, orders = matrices.mT, orders[::-1]
    yield from product(matrices, _by_group(op, other, orders[0]), _by_group(op, out, orders[1]))


@kernel(ConvolveTransposed, scratch=_scratch)
def _convolve_transposed(
    op: Convolution, y: Array, filters: Array, out: Array, *, padded: Array, columns: Array
) -> Iterator[Call]:
    patches, cells, matrices = _views(op, padded, columns)
    pixels, filters = _by_group(op, y, CHANNELS_LAST), _by_group(op, filters, FILTER_ORDER)
    yield from product(pixels, filters.mT, matrices)
    yield from add_patches(op.window, cells, patches, padded)
    yield partial(np.copyto, out, unpadded(op.window, padded))
