"""Functions that add the layers for the operators that model formats have in common.

Axes are those of the file, and may be negative. Images are taken and returned channels first.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.graph import Array
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.errors import AcrossSamplesError, UnsupportedError
from nntrain.interop.importing.layout import aligned, constant, stored_axes, with_last
from nntrain.interop.importing.layout import batch_first as batch_first
from nntrain.interop.importing.layout import plain as plain
from nntrain.interop.importing.layout import reshape as reshape
from nntrain.interop.importing.tensors import Const, Operand, Tensor
from nntrain.layers.padding import same_padding

Sizes = Sequence[int]

_LARGEST_TABLE, _LONGEST_MIRRORED = 2**24, 2**20
"""Limits for resizing and mirroring, whose layers build a table for each axis when lowered."""
_LONGEST_TILED = 2**16
"""The limit for a tiled axis, since the layer that tiles it lists every index."""


def _axis_preserving(
    b: Builder, kind: str, x: Tensor, weights: dict[str, Const | None] | None = None, /, **keys: Any
) -> Tensor:
    """Add a layer that leaves every axis where it is."""
    return replace(b.layer(kind, [x], weights, **keys), axes=x.axes)


def _unless_default(default: int, sizes: Sizes) -> list[int] | None:
    """Return None if all sizes have the default, so that the property stays out of the INI file."""
    return None if set(sizes) <= {default} else [int(size) for size in sizes]


# Images


def _image(b: Builder, x: Tensor) -> Tensor:
    if x.ndim != 4:
        raise UnsupportedError(f"a window over {x.shape}, which is no batch of images")
    return batch_first(b, x)


def _window(stride: Sizes, padding: Sizes | str, dilation: Sizes = (1, 1)) -> dict[str, Any]:
    pads = padding if isinstance(padding, str) else _unless_default(0, padding)
    return {
        "stride": _unless_default(1, stride),
        "padding": pads,
        "dilation": _unless_default(1, dilation),
    }


def same_pads(x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes, lower: bool) -> list[int]:
    """Return the top, bottom, left and right of "same" padding. `lower` puts an odd cell first."""
    extents = [(size - 1) * step + 1 for size, step in zip(kernel, dilation)]
    pairs = map(same_padding, x.shape[2:], extents, stride)
    return [cells for pair in pairs for cells in (pair[::-1] if lower else pair)]


def _convolution(
    b: Builder, kind: str, x: Tensor, w: Const, bias: Const | None, groups: int, **keys: Any
) -> Tensor:
    filters, _, *kernel_size = w.shape
    return b.layer(
        kind,
        [_image(b, x)],
        {"filter": w, "bias": bias},
        filters=filters,
        kernel_size=kernel_size,
        **keys,
        groups=None if groups == 1 else groups,
        disable_bias=None if bias else True,
    )


def conv(
    b: Builder,
    x: Tensor,
    w: Const,
    bias: Const | None = None,
    *,
    stride: Sizes = (1, 1),
    dilation: Sizes = (1, 1),
    padding: Sizes | str = (0,),
    groups: int = 1,
) -> Tensor:
    """`w` is (out, in / groups, height, width); numbers pad top, bottom, left and right."""
    return _convolution(b, "conv2d", x, w, bias, groups, **_window(stride, padding, dilation))


def conv_transpose(
    b: Builder,
    x: Tensor,
    w: Const,
    bias: Const | None = None,
    *,
    stride: Sizes = (1, 1),
    dilation: Sizes = (1, 1),
    padding: Sizes | str = (0,),
    output_padding: Sizes = (0, 0),
    groups: int = 1,
) -> Tensor:
    """`w` is (in, out / groups, height, width), as in PyTorch."""

    def swapped(filters: Array) -> Array:
        _, inner, *kernel = filters.shape
        grouped = filters.reshape(groups, -1, inner, *kernel)
        return grouped.swapaxes(1, 2).reshape(groups * inner, -1, *kernel)

    keys = _window(stride, padding, dilation) | {
        "output_padding": _unless_default(0, output_padding)
    }
    w = w.viewed(swapped(w.array), swapped)
    return _convolution(b, "conv2dtranspose", x, w, bias, groups, **keys)


def pool(
    b: Builder,
    x: Tensor,
    kind: str,
    size: Sizes,
    *,
    stride: Sizes = (1, 1),
    padding: Sizes | str = (0,),
    ceil: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """`kind` is `max` or `average`."""
    keys = _window(stride, padding)
    counts = count_padding and kind == "average" and keys["padding"] is not None
    keys |= {"ceil_mode": bool(ceil) or None, "count_padding": counts or None}
    return b.layer("pooling2d", [_image(b, x)], pooling=kind, pool_size=list(size), **keys)


def resize(
    b: Builder, x: Tensor, size: Sizes, kind: str, *, coordinates: str = "half_pixel"
) -> Tensor:
    """`kind` is `nearest` or `bilinear`."""
    if any(old * new > _LARGEST_TABLE for old, new in zip(x.shape[2:], size)):
        raise ValueError(f"{x.shape} and {tuple(size)} are too large to resize")
    keys = {"upsample": kind, "size": list(size), "coordinates": coordinates}
    return _axis_preserving(b, "upsample2d", _image(b, x), **keys)


def depth_to_space(b: Builder, x: Tensor, block: int, *, channels_outermost: bool) -> Tensor:
    """With `channels_outermost`, PyTorch's pixel shuffle (CRD); else TensorFlow's order (DCR)."""
    batch, channels, height, width = x.shape
    depth = channels // block**2
    if channels_outermost:
        parts, order = (depth, block, block), (0, 1, 4, 2, 5, 3)
    else:
        parts, order = (block, block, depth), (0, 3, 4, 1, 5, 2)
    y = reshape(b, x, (batch, *parts, height, width)).transpose(*order)
    return reshape(b, y, (batch, depth, height * block, width * block))


# Products


def dense(b: Builder, x: Tensor, w: Const, bias: Const | None = None) -> Tensor:
    """Along the last axis; `w` is (in, out)."""
    _, unit = w.shape
    keys = {"unit": unit, "disable_bias": None if bias else True}
    return _axis_preserving(
        b, "fully_connected", with_last(b, x, -1), {"weight": w, "bias": bias}, **keys
    )


def matmul(b: Builder, x: Operand, y: Operand) -> Tensor:
    """As `numpy.matmul`: a vector is a row on the left and a column on the right."""
    if y.ndim == 1:
        return matmul(b, x, y.unsqueeze(1)).squeeze(-1)
    if x.ndim == 1:
        return matmul(b, x.unsqueeze(0), y).squeeze(-2)
    if isinstance(x, Tensor) and isinstance(y, Const) and y.ndim == 2:
        return dense(b, x, y)
    if isinstance(y, Tensor) and isinstance(x, Const) and x.ndim == 2:
        turn = (*range(y.ndim - 2), -1, -2)
        return dense(b, y.transpose(*turn), x.transpose(1, 0)).transpose(*turn)
    rank = max(x.ndim, y.ndim)
    pair = [
        plain(b, each.unsqueeze(*range(rank - each.ndim))) if isinstance(each, Tensor) else each
        for each in (x, y)
    ]
    like, *others = (each for each in pair if isinstance(each, Tensor))
    if any(each.axes != like.axes for each in others) or like.batch_axis >= rank - 2:
        raise AcrossSamplesError
    operands = [each if isinstance(each, Tensor) else constant(b, each, like) for each in pair]
    return replace(b.layer("matmul", operands), axes=like.axes)


def embedding(b: Builder, indices: Tensor, table: Const) -> Tensor:
    """Look up rows of a table. The result has the shape of `indices` and one more axis."""
    rows, width = table.shape
    if (last := b.drafts[indices.source.layer]).properties.get("mode") == "trunc":
        indices = replace(indices, source=last.sources[0])  # An embedding drops fractions itself.
    flat = reshape(b, indices, (b.batch, -1))
    y = b.layer("embedding", [plain(b, flat)], {"embedding": table}, in_dim=rows, out_dim=width)
    return reshape(b, y, (*indices.shape, width))


# Normalization


def _filled(given: Const | None, value: float, size: int) -> Const:
    return given or Const(np.full(size, value, np.float32))


def batch_norm(
    b: Builder,
    x: Tensor,
    mean: Const,
    variance: Const,
    gamma: Const | None = None,
    beta: Const | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
) -> Tensor:
    """`momentum` is the weight of the old value in a moving average."""
    (x,) = aligned(b, [x], [axis])
    size = mean.array.size
    weights: dict[str, Const | None] = {
        "moving_mean": mean,
        "moving_variance": variance,
        "gamma": _filled(gamma, 1, size),
        "beta": _filled(beta, 0, size),
    }
    return _axis_preserving(
        b,
        "batch_normalization",
        x,
        weights,
        axis=stored_axes(x, [axis])[0],
        epsilon=_finite(max(epsilon, 1e-30)),
        momentum=_finite(momentum) if 0 < momentum < 1 else 0.9,  # Unused in inference files.
    )


def layer_norm(
    b: Builder,
    x: Tensor,
    gamma: Const | None = None,
    beta: Const | None = None,
    *,
    axes: Sizes = (-1,),
    epsilon: float = 1e-5,
) -> Tensor:
    (x,) = aligned(b, [x], axes)
    if (stored := stored_axes(x, axes)) != sorted(stored):
        x = plain(b, x)
    shape = [x.shape[axis] for axis in axes]
    return _axis_preserving(
        b,
        "layer_normalization",
        x,
        {"gamma": gamma or Const(np.ones(shape, np.float32)), "beta": beta},
        axis=stored_axes(x, axes),
        epsilon=_finite(max(epsilon, 1e-30)),
        disable_bias=None if beta else True,
    )


def group_norm(
    b: Builder, x: Tensor, gamma: Const, beta: Const, *, groups: int, epsilon: float
) -> Tensor:
    image = batch_first(b, x.unsqueeze(*range(2, 6 - x.ndim)))
    keys: dict[str, Any] = {"groups": groups, "epsilon": _finite(max(epsilon, 1e-30))}
    y = b.layer("group_normalization", [image], {"gamma": gamma, "beta": beta}, **keys)
    return reshape(b, y, x.shape)


# Element by element


def _finite(value: float) -> np.float32:
    """Convert to float32, which prints briefly, and clamp infinities, which layers refuse."""
    limit = float(np.finfo(np.float32).max)
    return np.float32(min(max(float(value), -limit), limit))


def activation(b: Builder, x: Tensor, name: str) -> Tensor:
    if name in ("softmax", "log_softmax"):
        return softmax(b, x, -1, log=name == "log_softmax")
    return x if name == "none" else _axis_preserving(b, "activation", x, activation=name)


def leaky_relu(b: Builder, x: Tensor, slope: float) -> Tensor:
    if not slope:
        return activation(b, x, "relu")
    return _axis_preserving(b, "activation", x, activation="leaky_relu", alpha=_finite(slope))


def gelu(b: Builder, x: Tensor, approximate: bool) -> Tensor:
    return activation(b, x, "tanh_gelu" if approximate else "gelu")


def elu(b: Builder, x: Tensor, alpha: float = 1) -> Tensor:
    keys = {"activation": "elu", "alpha": None if alpha == 1 else _finite(alpha)}
    return _axis_preserving(b, "activation", x, **keys)


def clip(b: Builder, x: Tensor, low: float | None, high: float | None) -> Tensor:
    """Hold `x` between two limits. Where they contradict each other, the upper one holds."""
    high = None if high is None or high > 1e38 else float(high)
    low = None if low is None or low < -1e38 else float(low if high is None else min(low, high))
    if (low, high) in ((0, None), (0, 6), (None, None)):
        return activation(b, x, "none" if low is None else "relu6" if high else "relu")
    return _axis_preserving(b, "clip", x, min=low and _finite(low), max=high and _finite(high))


def prelu(b: Builder, x: Tensor, slopes: Const) -> Tensor:
    axes = [axis for axis in range(-slopes.ndim, 0) if slopes.shape[axis] > 1]
    if (stored := stored_axes(x, axes)) != sorted(stored):
        x = plain(b, x)
    return _axis_preserving(b, "prelu", x, {"alpha": slopes}, axis=stored_axes(x, axes) or None)


def softmax(b: Builder, x: Tensor, axis: int, log: bool = False) -> Tensor:
    if x.shape[axis] * b.batch == math.prod(x.shape):
        x = with_last(b, x, axis)  # Where `loss = cross` looks for the classes.
    (x,) = aligned(b, [x], [axis])
    (stored,) = stored_axes(x, [axis])
    name = "log_softmax" if log else "softmax"
    along = None if stored == len(x.stored) - 1 else stored
    return _axis_preserving(b, "activation", x, activation=name, axis=along)


def unary(b: Builder, x: Tensor, kind: str, **keys: Any) -> Tensor:
    """Add a layer that acts on each element, such as `abs`, `exp` or `negative`."""
    return _axis_preserving(b, kind, x, **keys)


def power(b: Builder, x: Tensor, exponent: float) -> Tensor:
    return x if exponent == 1 else _axis_preserving(b, "pow", x, exponent=_finite(exponent))


def rescale(b: Builder, x: Tensor, scale: float = 1, offset: float = 0) -> Tensor:
    if (scale, offset) == (1, 0):
        return x
    keys = {"scale": None if scale == 1 else _finite(scale), "offset": _finite(offset) or None}
    return _axis_preserving(b, "rescale", x, **keys)


def arithmetic(b: Builder, kind: str, x: Operand, y: Operand) -> Tensor:
    """`add`, `subtract`, `multiply`, `divide`, `maximum` or `minimum`, with broadcasting."""
    if kind == "divide" and isinstance(y, Const) and not y.array.all():
        return elementwise(b, kind, [x, y])  # Zero has no reciprocal to multiply by.
    if isinstance(x, Const) and kind not in ("subtract", "divide"):
        x, y = y, x
    if isinstance(x, Tensor) and _is_scalar(y, x, kind == "add" and _lacks_bias(b, x)):
        return _with_scalar(b, kind, x, y)
    if isinstance(y, Tensor) and _is_scalar(x, y, False):
        assert isinstance(x, Const)
        if kind == "subtract":
            return rescale(b, y, -1, x.array.item())
        return rescale(b, power(b, y, -1), x.array.item())
    return elementwise(b, kind, [x, y])


def compare(b: Builder, relation: str, x: Operand, y: Operand) -> Tensor:
    """Give 1 where a relation such as `less_equal` holds, and 0 elsewhere."""
    return elementwise(b, "compare", [x, y], relation=relation)


def where(b: Builder, *given: Operand) -> Tensor:
    """As `numpy.where`: the operands are a condition and two choices."""
    return elementwise(b, "where", given)


def elementwise(b: Builder, kind: str, given: Sequence[Operand], **keys: Any) -> Tensor:
    """Add a layer that broadcasts its inputs against each other."""
    start = "ones" if kind in ("multiply", "divide") else "zeros"
    operands = _broadcast(b, given, max(x.ndim for x in given), (), start)
    return replace(b.layer(kind, operands, **keys), axes=operands[0].axes)


def _lacks_bias(b: Builder, x: Tensor) -> bool:
    return "disable_bias" in b.drafts[x.source.layer].properties


def _is_scalar(x: Operand, other: Tensor, may_be_bias: bool) -> bool:
    """Whether `x` is a fixed scalar, and not the trainable bias of a layer with one output."""
    if isinstance(x, Tensor) or x.array.size != 1 or x.ndim > other.ndim:
        return False
    if not np.isfinite(x.array).all():  # A layer's keys take only finite numbers.
        return False
    return x.key is None or not x.ndim or not may_be_bias


def _with_scalar(b: Builder, kind: str, x: Tensor, y: Operand) -> Tensor:
    assert isinstance(y, Const)
    number = float(y.array.item())
    match kind:
        case "maximum":
            return clip(b, x, number, None)
        case "minimum":
            return clip(b, x, None, number)
        case "add" | "subtract":
            return rescale(b, x, 1, number if kind == "add" else -number)
    return rescale(b, x, number if kind == "multiply" else 1 / number)


def _broadcast(
    b: Builder, operands: Sequence[Operand], rank: int, also: Sizes, start: str = "zeros"
) -> list[Tensor]:
    """Bring tensors and constants to one rank and one layout. Constants become weight layers."""
    consts = [x for x in operands if isinstance(x, Const)]
    tensors = [x.unsqueeze(*range(rank - x.ndim)) for x in operands if isinstance(x, Tensor)]
    long = [axis for x in consts for axis in range(-x.ndim, 0) if x.shape[axis] > 1]
    like, *_ = tensors = aligned(b, tensors, [*also, *long])
    keys = {"weight_initializer": start} if b.follows_head(like) else {}
    return [
        tensors.pop(0) if isinstance(x, Tensor) else constant(b, x, like, **keys) for x in operands
    ]


# Reducing, joining and slicing


def reduce(b: Builder, x: Tensor, kind: str, axes: Sizes, keepdims: bool) -> Tensor:
    """`kind` is `sum`, `mean`, `max`, `min` or `l2`."""
    if kind == "l2":
        return unary(b, reduce(b, power(b, x, 2), "sum", axes, keepdims), "sqrt")
    stored = sorted(stored_axes(x, axes))
    if stored == [2, 3] and len(x.stored) == 4 and kind in ("mean", "max"):
        x = _axis_preserving(
            b, "pooling2d", x, pooling="global_max" if kind == "max" else "global_average"
        )
    elif stored:
        x = _axis_preserving(b, f"reduce_{kind}", x, axis=stored)
    return x if keepdims or not len(axes) else x.squeeze(*axes)


def concat(b: Builder, parts: Sequence[Operand], axis: int) -> Tensor:
    tensors = _broadcast(b, parts, parts[0].ndim, [axis])
    (stored,) = stored_axes(tensors[0], [axis])
    if len(tensors) == 1:
        return tensors[0]
    return replace(b.layer("concat", tensors, axis=stored), axes=tensors[0].axes)


def slice(
    b: Builder, x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1
) -> Tensor:
    """Python's `[start:stop:step]` along one axis."""
    everything = range(x.shape[axis])
    if (taken := everything[start:stop:step]) == everything:
        return x
    if not taken:
        raise UnsupportedError("an empty slice")
    (stored,) = stored_axes(x, [axis])
    keys = {"start_index": taken.start + 1, "end_index": taken.stop + 1}
    return _axis_preserving(b, "slice", x, axis=stored, **keys, step=None if step == 1 else step)


def take(b: Builder, x: Tensor, indices: Array, axis: int) -> Tensor:
    """As `numpy.take`, with constant indices."""
    (axis,) = x.normalize_axes([axis])
    flat = [range(x.shape[axis])[index] for index in np.ravel(indices).tolist()]
    if flat == list(range(flat[0], flat[-1] + 1)):
        y = slice(b, x, axis, flat[0], flat[-1] + 1)
    else:
        (x,) = aligned(b, [x], [axis])
        y = _axis_preserving(b, "gather", x, axis=stored_axes(x, [axis])[0], indices=flat)
    if not np.ndim(indices):
        return y.squeeze(axis)
    shape = (*x.shape[:axis], *np.shape(indices), *x.shape[axis + 1 :])
    return y if shape == y.shape else reshape(b, y, shape)


def take_along(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take_along_axis`, with indices from 0."""
    x, indices = aligned(b, [x, indices], [axis])
    y = b.layer("gather", [x, indices], axis=stored_axes(x, [axis])[0])
    return replace(y, axes=x.axes)


def tile(b: Builder, x: Tensor, counts: Sizes, axes: Sizes = ()) -> Tensor:
    """Repeat `x` along each of `axes`, which by default are the leading ones."""
    for axis, count in zip(axes or range(len(counts)), counts):
        if count == 1:
            continue
        if not 0 < count * x.shape[axis] <= _LONGEST_TILED:
            raise UnsupportedError(f"{count} copies")
        x = take(b, x, np.tile(np.arange(x.shape[axis]), count), axis)
    return x


def pad(
    b: Builder, x: Tensor, widths: Sequence[Sizes], mode: str = "constant", value: float = 0
) -> Tensor:
    """`widths` has the cells before and after each axis; `mode` is one of `numpy.pad`'s."""
    if len(widths) != x.ndim:
        raise ValueError(f"it pads {len(widths)} axes of {x.ndim}")
    axes = [axis for axis, width in enumerate(widths) if any(width)]
    if not axes:
        return x
    if mode != "constant" and any(x.shape[n] + sum(widths[n]) > _LONGEST_MIRRORED for n in axes):
        raise ValueError(f"{x.shape} is too large with its padding")
    (x,) = aligned(b, [x], axes)
    padded = dict(zip(stored_axes(x, axes), (widths[axis] for axis in axes)))
    cells = [n for axis in range(min(padded), len(x.stored)) for n in padded.get(axis, (0, 0))]
    keys = {"mode": None if mode == "constant" else mode, "value": _finite(value) or None}
    return _axis_preserving(b, "pad", x, padding=cells, **keys)
