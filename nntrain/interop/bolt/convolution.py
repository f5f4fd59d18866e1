"""Bolt's operators on images, and the activations that are fused into them."""

import math

import numpy as np

from nntrain.graph import Array
from nntrain.interop.bolt.steps import (
    DEPTHWISE,
    SEPARABLE,
    VECTOR,
    WEIGHT,
    Step,
    output_groups,
    padded,
)
from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError, ops
from nntrain.layers.padding import same_padding

_ACTIVATIONS = {
    1: "relu", 2: "relu6", 3: "hard_swish", 4: "hard_sigmoid", 5: "sigmoid", 6: "tanh", 7: "gelu",
    8: "mish", 10: "softplus", 21: "swish",
}  # fmt: skip
_CEIL, _FLOOR, _SAME, _VALID = range(4)
_SAME_UPPER, _SAME_LOWER = 6, 7


def activated(b: Builder, x: Tensor, number: int) -> Tensor:
    if number and number not in _ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {number}")
    return ops.activation(b, x, _ACTIVATIONS[number]) if number else x


def _image(s: Step) -> Tensor:
    """Bolt takes a sequence for an image of width 1."""
    if s.x.ndim not in (3, 4) or s.p.kernel[0] > 1 or any(s.p.pads[:2]):
        raise UnsupportedError("a window of three axes")
    return s.x if s.x.ndim == 4 else s.x.unsqueeze(3)


def _as_input(s: Step, y: Tensor) -> Tensor:
    return y if s.x.ndim == 4 else y.squeeze(3)


def convolution(s: Step) -> Tensor:
    b, p, x = s.b, s.p, _image(s)
    window = {"stride": p.stride[1:], "dilation": p.dilation[1:], "padding": _padding(s, x)}
    if p.variant not in (DEPTHWISE, SEPARABLE):
        filters = s.shaped(p.outputs, -1, *p.kernel[1:])
        y = ops.conv(b, x, *_unpadded(s, filters, s.piece(VECTOR)), groups=p.groups, **window)
        return _as_input(s, activated(b, y, p.activation))
    channels = x.shape[1]
    count = channels * math.prod(p.kernel[1:])
    if p.variant == DEPTHWISE and s.arrays[WEIGHT].size != count:
        raise ValueError(f"it has not one filter for each of {channels} channels")
    filters = s.shaped(channels, 1, *p.kernel[1:], span=slice(count))
    name = f"{s.op.name}/depthwise" if p.variant == SEPARABLE else s.op.name
    with b.node(name, s.op.name, operator=s.op.kind):
        y = ops.conv(b, x, filters, s.piece(VECTOR, slice(channels)), groups=channels, **window)
        y = activated(b, y, p.depthwise_activation)
    if p.variant == SEPARABLE:
        filters = s.shaped(p.outputs, channels, 1, 1, span=slice(count, None), order=1)
        y = ops.conv(b, y, *_unpadded(s, filters, s.piece(VECTOR, slice(channels, None), 1)))
        y = activated(b, y, p.activation)
    return _as_input(s, y)


def _padding(s: Step, x: Tensor) -> tuple[int, ...]:
    p = s.p
    if p.rounding not in (_SAME_UPPER, _SAME_LOWER):
        return tuple(p.pads[2:])
    extents = [(size - 1) * step + 1 for size, step in zip(p.kernel[1:], p.dilation[1:])]
    pairs = map(same_padding, x.shape[2:], extents, p.stride[1:])
    return tuple(n for pair in pairs for n in (pair if p.rounding == _SAME_UPPER else pair[::-1]))


def _unpadded(s: Step, filters: Const, bias: Const | None) -> tuple[Const, Const | None]:
    """Without the filters of zeros that only fill up the outputs, and that are cut off again."""
    stored, groups = s.p.outputs, output_groups(s.op)
    cut = s.graph.cut_after(s.place)
    true = stored if cut is None else s.take(cut).p.after

    def pad(values: Array) -> Array:
        total = stored if len(values) == true else padded(len(values), groups)
        widths = (0, 0), (0, (total - len(values)) // groups), (0, 0)
        filled = np.pad(values.reshape(groups, len(values) // groups, -1), widths)
        return filled.reshape(total, *values.shape[1:])

    def unpad(const: Const) -> Const:
        kept = const.array.reshape(groups, stored // groups, -1)[:, : true // groups]
        return const.viewed(kept.reshape(true, *const.shape[1:]), pad)

    return unpad(filters), bias and unpad(bias)


def deconvolution(s: Step) -> Tensor:
    p, x = s.p, _image(s)
    if p.rounding == _SAME or p.groups not in (1, p.outputs):
        raise UnsupportedError("groups, or padding that is left to the runtime")
    filters = s.shaped(x.shape[1], p.outputs // p.groups, *p.kernel[1:])
    y = ops.conv_transpose(
        s.b,
        x,
        filters,
        s.piece(VECTOR),
        stride=p.stride[1:],
        padding=p.pads[2:],
        output_padding=p.output_pads[1:],
        groups=p.groups,
    )
    return _as_input(s, activated(s.b, y, p.activation))


def pooling(s: Step) -> Tensor:
    p, x = s.p, _image(s)
    if p.mode not in (0, 1) or not _CEIL <= p.rounding <= _VALID:
        raise UnsupportedError(f"the mode {p.mode} with the rounding {p.rounding}")
    size = [stated or whole for stated, whole in zip(p.kernel[1:], x.shape[2:])]
    stride = [step if stated else 1 for stated, step in zip(p.kernel[1:], p.stride[1:])]
    if not any(p.kernel[1:]):
        return _as_input(s, ops.reduce(s.b, x, "mean" if p.mode else "max", (2, 3), True))
    pads = list(p.pads[2:])
    if p.rounding in (_SAME, _VALID):
        # These decide how many windows there are; the stated pads still say where the first lies.
        for axis, (whole, kernel, step) in enumerate(zip(x.shape[2:], size, stride)):
            count = math.ceil((whole if p.rounding == _SAME else whole - kernel + 1) / step)
            pads[2 * axis + 1] = max((count - 1) * step + kernel - whole - pads[2 * axis], 0)
    y = ops.pool(
        s.b,
        x,
        "average" if p.mode else "max",
        size,
        stride=stride,
        padding=pads,
        ceil=p.rounding == _CEIL,
        count_padding=p.count_padding and bool(p.mode),
    )
    return _as_input(s, y)


def channel_resize(s: Step) -> Tensor:
    b, p, x = s.b, s.p, s.x
    channels = x.shape[1]
    after = p.after if p.groups else padded(channels, 1)
    if p.groups and channels != p.before:
        raise ValueError(f"it is for {p.before} channels, not {channels}")
    if after >= channels:
        widths = [(0, after - channels if axis == 1 else 0) for axis in range(x.ndim)]
        return x if after == channels else ops.pad(b, x, widths)
    if p.groups == 1:
        return ops.slice(b, x, 1, 0, after)
    kept = np.arange(channels).reshape(p.groups, -1)[:, : after // p.groups]
    return ops.take(b, x, kept.ravel(), 1)
