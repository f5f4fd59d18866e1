"""The operators on images. They take NHWC, whatever their fields and their tensors say."""

from typing import Any

from nntrain.interop.importing import Builder, Operand, Tensor, UnsupportedError, ops
from nntrain.interop.importing.node import Converter, enum_name
from nntrain.interop.ms.node import MsNode, fused_activation
from nntrain.interop.ms.schema import PadMode


def _pair(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Some converters write an entry for each of N, C, H and W."""
    return sizes[-2:] or (1, 1)


def _window(attrs: Any) -> dict[str, Any]:
    paddings = {PadMode.EXPLICIT: attrs.pads or (0,), PadMode.SAME: "same", PadMode.VALID: (0,)}
    return {"stride": _pair(attrs.stride), "padding": paddings[PadMode(attrs.pad_mode)]}


def _convolution(b: Builder, node: MsNode) -> Operand:
    x, filters = node.x.channels_first(), node.const(1).transpose(0, 3, 1, 2)
    groups = max(x.shape[1] // filters.shape[1], 1) if node.attrs.groups > 1 else 1
    keys = {**_window(node.attrs), "dilation": _pair(node.attrs.dilation), "groups": groups}
    y = ops.conv(b, x, filters, node.optional_const(2), **keys)
    return fused_activation(b, node, y.channels_last())


def _transposed_convolution(b: Builder, node: MsNode) -> Operand:
    attrs, x = node.attrs, node.x.channels_first()
    filters = node.const(1).transpose(0, 3, 1, 2)
    if attrs.groups > 1 and filters.shape[:2] != (attrs.groups, 1):
        raise UnsupportedError("groups of several channels")
    keys = {**_window(attrs), "dilation": _pair(attrs.dilation), "groups": max(attrs.groups, 1)}
    extra = list(attrs.output_pads or (0, 0))
    if attrs.pad_mode == PadMode.SAME:  # Each side of the output is the input's times the stride.
        keys["padding"] = []
        for axis, size in enumerate(filters.shape[2:]):
            excess = (size - 1) * keys["dilation"][axis] + 1 - keys["stride"][axis]
            keys["padding"] += [max(excess, 0) // 2, (max(excess, 0) + 1) // 2]
            extra[axis] += max(-excess, 0)
    y = ops.conv_transpose(b, x, filters, node.optional_const(2), output_padding=extra, **keys)
    return fused_activation(b, node, y.channels_last())


def _pooling(b: Builder, node: MsNode) -> Operand:
    attrs, x, is_max = node.attrs, node.x.channels_first(), node.kind == "MaxPoolFusion"
    if attrs.whole:
        y = ops.reduce(b, x, "max" if is_max else "mean", (2, 3), True)
    else:
        ceil = bool(attrs.ceil) and attrs.pad_mode != PadMode.SAME
        kind = "max" if is_max else "average"
        y = ops.pool(b, x, kind, attrs.kernel[-2:], ceil=ceil, **_window(attrs))
    return fused_activation(b, node, y.channels_last())


def _resize(b: Builder, node: MsNode) -> Tensor:
    attrs, x = node.attrs, node.x.channels_first()
    size = [attrs.height, attrs.width]
    if given := node.optional_const(1):
        size = given.array.ravel().tolist()
        size = size[1:3] if len(size) == 4 else size
        if given.array.dtype.kind == "f":
            size = [int(old * factor) for old, factor in zip(x.shape[2:], size)]
    method = enum_name(("bilinear", "nearest"), attrs.method, "method")
    # The runtime's nearest cell under half_pixel is not the closest one.
    kinds = ["asymmetric", "align_corners"]
    if method == "bilinear":
        kinds.append("half_pixel")
    coordinates = enum_name(kinds, attrs.coordinates, "coordinate mode")
    return ops.resize(b, x, size, method, coordinates=coordinates).channels_last()


def _depth_to_space(b: Builder, node: MsNode) -> Tensor:
    x, outermost = node.x.channels_first(), node.attrs.mode == "CRD"
    return ops.depth_to_space(b, x, node.attrs.block, channels_outermost=outermost).channels_last()


OPERATORS: dict[str, Converter[MsNode]] = {
    "AvgPoolFusion": _pooling,
    "Conv2DFusion": _convolution,
    "Conv2dTransposeFusion": _transposed_convolution,
    "DepthToSpace": _depth_to_space,
    "MaxPoolFusion": _pooling,
    "Resize": _resize,
}
