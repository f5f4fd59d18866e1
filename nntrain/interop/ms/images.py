"""The operators on images. They take NHWC, whatever their fields and their tensors say."""

from typing import Any

from nntrain.interop.importing import Tensor, UnsupportedError, ops
from nntrain.interop.ms.schema import PadMode
from nntrain.interop.ms.steps import Step, chosen


def _pair(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Some converters write an entry for each of N, C, H and W."""
    return sizes[-2:] or (1, 1)


def _window(f: Any) -> dict[str, Any]:
    paddings = {PadMode.EXPLICIT: f.pads or (0,), PadMode.SAME: "same", PadMode.VALID: (0,)}
    return {"stride": _pair(f.stride), "padding": paddings[PadMode(f.pad_mode)]}


def convolution(s: Step) -> Tensor:
    x, filters = s.x.channels_first(), s.constant(1).transpose(0, 3, 1, 2)
    groups = max(x.shape[1] // filters.shape[1], 1) if s.f.groups > 1 else 1
    keys = {**_window(s.f), "dilation": _pair(s.f.dilation), "groups": groups}
    return s.activated(ops.conv(s.b, x, filters, s.optional(2), **keys)).channels_last()


def _transposed_convolution(s: Step) -> Tensor:
    f, x = s.f, s.x.channels_first()
    filters = s.constant(1, 0 if f.groups > 1 else -1).transpose(0, 3, 1, 2)
    if f.groups > 1 and filters.shape[:2] != (f.groups, 1):
        raise UnsupportedError("groups of several channels")
    keys = {**_window(f), "dilation": _pair(f.dilation), "groups": max(f.groups, 1)}
    extra = list(f.output_pads or (0, 0))
    if f.pad_mode == PadMode.SAME:  # Each side of the output is the input's times the stride.
        keys["padding"] = []
        for axis, size in enumerate(filters.shape[2:]):
            excess = (size - 1) * keys["dilation"][axis] + 1 - keys["stride"][axis]
            keys["padding"] += [max(excess, 0) // 2, (max(excess, 0) + 1) // 2]
            extra[axis] += max(-excess, 0)
    y = ops.conv_transpose(s.b, x, filters, s.optional(2), output_padding=extra, **keys)
    return s.activated(y).channels_last()


def pooling(s: Step) -> Tensor:
    f, x, is_max = s.f, s.x.channels_first(), s.node.kind == "MaxPoolFusion"
    if f.whole:
        y = ops.reduce(s.b, x, "max" if is_max else "mean", (2, 3), True)
    else:
        ceil = bool(f.ceil) and f.pad_mode != PadMode.SAME
        y = ops.pool(s.b, x, "max" if is_max else "average", f.kernel[-2:], ceil=ceil, **_window(f))
    return s.activated(y).channels_last()


def resize(s: Step) -> Tensor:
    f, x = s.f, s.x.channels_first()
    size = [f.height, f.width]
    if given := s.optional(1):
        size = given.array.ravel().tolist()
        size = size[1:3] if len(size) == 4 else size
        if given.array.dtype.kind == "f":
            size = [int(old * factor) for old, factor in zip(x.shape[2:], size)]
    method = chosen(("bilinear", "nearest"), f.method, "method")
    # The runtime's nearest cell under half_pixel is not the closest one.
    kinds = "asymmetric", "align_corners", "half_pixel" if method == "bilinear" else ""
    coordinates = chosen(kinds, f.coordinates, "coordinate mode")
    return ops.resize(s.b, x, size, method, coordinates=coordinates).channels_last()


def _depth_to_space(s: Step) -> Tensor:
    x, outermost = s.x.channels_first(), s.f.mode == "CRD"
    return ops.depth_to_space(s.b, x, s.f.block, channels_outermost=outermost).channels_last()


OPERATORS = {
    "AvgPoolFusion": pooling,
    "Conv2DFusion": convolution,
    "Conv2dTransposeFusion": _transposed_convolution,
    "DepthToSpace": _depth_to_space,
    "MaxPoolFusion": pooling,
    "Resize": resize,
}
