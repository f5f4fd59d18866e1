"""Bolt's operators on images, and the activations that are fused into them."""

import math
from typing import Any

import numpy as np

from nntrain.graph import Array
from nntrain.interop.bolt.graph import DEPTHWISE, SEPARABLE, VECTOR, WEIGHT, output_groups, padded
from nntrain.interop.bolt.node import BoltNode
from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError, ops
from nntrain.interop.importing.converters import fused_activation

ACTIVATIONS = {
    0: "none", 1: "relu", 2: "relu6", 3: "hard_swish", 4: "hard_sigmoid", 5: "sigmoid", 6: "tanh",
    7: "gelu", 8: "mish", 10: "softplus", 21: "swish",
}  # fmt: skip
_CEIL, _FLOOR, _SAME, _VALID = range(4)
_SAME_UPPER, _SAME_LOWER = 6, 7


def _image(node: BoltNode) -> Tensor:
    """Return the input as an image. Bolt treats a sequence as an image of width 1."""
    if node.x.ndim not in (3, 4) or node.attrs.kernel[0] > 1 or any(node.attrs.pads[:2]):
        raise UnsupportedError("a window of three axes")
    return node.x if node.x.ndim == 4 else node.x.unsqueeze(3)


def _to_input_rank(node: BoltNode, y: Tensor) -> Tensor:
    return y if node.x.ndim == 4 else y.squeeze(3)


def convolution(b: Builder, node: BoltNode) -> Tensor:
    attrs, x = node.attrs, _image(node)
    window = {
        "stride": attrs.stride[1:],
        "dilation": attrs.dilation[1:],
        "padding": _padding(attrs, x),
    }
    if attrs.variant not in (DEPTHWISE, SEPARABLE):
        filters = node.kernel(attrs.outputs, -1, *attrs.kernel[1:])
        y = ops.conv(
            b,
            x,
            *_unpadded(node, filters, node.optional_weights(VECTOR)),
            groups=attrs.groups,
            **window,
        )
        return _to_input_rank(node, fused_activation(b, y, ACTIVATIONS, attrs.activation))
    channels = x.shape[1]
    count = channels * math.prod(attrs.kernel[1:])
    if attrs.variant == DEPTHWISE and node.blobs[WEIGHT].size != count:
        raise ValueError(f"it has not one filter for each of {channels} channels")
    filters = node.kernel(channels, 1, *attrs.kernel[1:], span=slice(count))
    name = f"{node.op.name}/depthwise" if attrs.variant == SEPARABLE else node.op.name
    with b.node(name, node.op.name, operator=node.op.kind):
        y = ops.conv(
            b, x, filters, node.optional_weights(VECTOR, slice(channels)), groups=channels, **window
        )
        y = fused_activation(b, y, ACTIVATIONS, attrs.depthwise_activation)
    if attrs.variant == SEPARABLE:
        filters = node.kernel(attrs.outputs, channels, 1, 1, span=slice(count, None), order=1)
        y = ops.conv(
            b, y, *_unpadded(node, filters, node.optional_weights(VECTOR, slice(channels, None), 1))
        )
        y = fused_activation(b, y, ACTIVATIONS, attrs.activation)
    return _to_input_rank(node, y)


def _padding(attrs: Any, x: Tensor) -> list[int]:
    if attrs.rounding not in (_SAME_UPPER, _SAME_LOWER):
        return attrs.pads[2:]
    lower = attrs.rounding == _SAME_LOWER
    return ops.same_pads(x, attrs.kernel[1:], attrs.stride[1:], attrs.dilation[1:], lower)


def _unpadded(node: BoltNode, filters: Const, bias: Const | None) -> tuple[Const, Const | None]:
    """Remove the zero filters that pad the outputs, and absorb the operator that cuts them off."""
    stored, groups = node.attrs.outputs, output_groups(node.op)
    cut = node.graph.cut_after(node.index)
    unpadded = stored if cut is None else node.absorb(cut).attrs.after

    def pad(values: Array) -> Array:
        total = stored if len(values) == unpadded else padded(len(values), groups)
        widths = (0, 0), (0, (total - len(values)) // groups), (0, 0)
        filled = np.pad(values.reshape(groups, len(values) // groups, -1), widths)
        return filled.reshape(total, *values.shape[1:])

    def unpad(const: Const) -> Const:
        kept = const.array.reshape(groups, stored // groups, -1)[:, : unpadded // groups]
        return const.viewed(kept.reshape(unpadded, *const.shape[1:]), pad)

    return unpad(filters), bias and unpad(bias)


def deconvolution(b: Builder, node: BoltNode) -> Tensor:
    attrs, x = node.attrs, _image(node)
    if attrs.rounding == _SAME or attrs.groups not in (1, attrs.outputs):
        raise UnsupportedError("groups, or padding that is left to the runtime")
    filters = node.kernel(x.shape[1], attrs.outputs // attrs.groups, *attrs.kernel[1:])
    y = ops.conv_transpose(
        b,
        x,
        filters,
        node.optional_weights(VECTOR),
        stride=attrs.stride[1:],
        padding=attrs.pads[2:],
        output_padding=attrs.output_pads[1:],
        groups=attrs.groups,
    )
    return _to_input_rank(node, fused_activation(b, y, ACTIVATIONS, attrs.activation))


def pooling(b: Builder, node: BoltNode) -> Tensor:
    attrs, x = node.attrs, _image(node)
    if attrs.mode not in (0, 1) or not _CEIL <= attrs.rounding <= _VALID:
        raise UnsupportedError(f"the mode {attrs.mode} with the rounding {attrs.rounding}")
    size = [stated or whole for stated, whole in zip(attrs.kernel[1:], x.shape[2:])]
    stride = [step if stated else 1 for stated, step in zip(attrs.kernel[1:], attrs.stride[1:])]
    if not any(attrs.kernel[1:]):
        return _to_input_rank(node, ops.reduce(b, x, "mean" if attrs.mode else "max", (2, 3), True))
    pads = list(attrs.pads[2:])
    if attrs.rounding in (_SAME, _VALID):
        # These decide how many windows there are; the stated pads still say where the first lies.
        for axis, (whole, kernel, step) in enumerate(zip(x.shape[2:], size, stride)):
            count = math.ceil((whole if attrs.rounding == _SAME else whole - kernel + 1) / step)
            pads[2 * axis + 1] = max((count - 1) * step + kernel - whole - pads[2 * axis], 0)
    y = ops.pool(
        b,
        x,
        "average" if attrs.mode else "max",
        size,
        stride=stride,
        padding=pads,
        ceil=attrs.rounding == _CEIL,
        count_padding=attrs.count_padding and bool(attrs.mode),
    )
    return _to_input_rank(node, y)


def channel_resize(b: Builder, node: BoltNode) -> Tensor:
    attrs, x = node.attrs, node.x
    channels = x.shape[1]
    after = attrs.after if attrs.groups else padded(channels, 1)
    if attrs.groups and channels != attrs.before:
        raise ValueError(f"it is for {attrs.before} channels, not {channels}")
    if after >= channels:
        widths = [(0, after - channels if axis == 1 else 0) for axis in range(x.ndim)]
        return x if after == channels else ops.pad(b, x, widths)
    if attrs.groups == 1:
        return ops.slice(b, x, 1, 0, after)
    kept = np.arange(channels).reshape(attrs.groups, -1)[:, : after // attrs.groups]
    return ops.take(b, x, kept.ravel(), 1)
