"""ONNX's convolutions, pooling and resizing. A 1-D signal is treated as an image of one row."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError, ops
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx.node import OnnxNode

_COORDINATES = {
    ("nearest", "asymmetric", "floor"): "asymmetric",
    ("nearest", "half_pixel", "round_prefer_ceil"): "half_pixel",
    ("linear", "half_pixel", ""): "half_pixel",
    ("linear", "pytorch_half_pixel", ""): "half_pixel",
    ("linear", "align_corners", ""): "align_corners",
    ("linear", "asymmetric", ""): "asymmetric",
}


def _image(node: OnnxNode) -> Tensor:
    if node.x.ndim not in (3, 4):
        raise UnsupportedError(f"a window of {node.x.ndim - 2} dimensions")
    return node.x.unsqueeze(2) if node.x.ndim == 3 else node.x


def _to_input_rank(node: OnnxNode, y: Tensor) -> Tensor:
    return y.squeeze(2) if node.x.ndim == 3 else y


def _pair(node: OnnxNode, attribute: str, default: int) -> list[int]:
    return [default, default, *node.get(attribute, ())][-2:]


def _filters(node: OnnxNode) -> Const:
    w = node.const(1)
    return w.reshape(*w.shape[:2], 1, -1) if w.ndim == 3 else w


def _window(node: OnnxNode, kernel: Sequence[int]) -> dict[str, Any]:
    stride, mode = _pair(node, "strides", 1), node.get("auto_pad", "NOTSET")
    if mode == "SAME_LOWER":
        pads = ops.same_pads(_image(node), kernel, stride, _pair(node, "dilations", 1), lower=True)
        return {"stride": stride, "padding": pads}
    pads = node.get("pads", [0, 0])
    top, left, bottom, right = (0, pads[0], 0, pads[1]) if len(pads) == 2 else pads
    padding = {"NOTSET": [top, bottom, left, right], "VALID": [0], "SAME_UPPER": "same"}[mode]
    return {"stride": stride, "padding": padding}


def _conv(b: Builder, node: OnnxNode) -> Tensor:
    x, w = _image(node), _filters(node)
    keys = _window(node, w.shape[2:]) | {"dilation": _pair(node, "dilations", 1)}
    return _to_input_rank(
        node, ops.conv(b, x, w, node.optional_const(2), groups=node.get("group", 1), **keys)
    )


def _conv_transpose(b: Builder, node: OnnxNode) -> Tensor:
    if node.get("output_shape") or node.get("auto_pad", "").startswith("SAME"):
        raise UnsupportedError("padding that follows from the output's shape")
    x, w = _image(node), _filters(node)
    keys: dict[str, Any] = _window(node, w.shape[2:]) | {
        "dilation": _pair(node, "dilations", 1),
        "output_padding": _pair(node, "output_padding", 0),
        "groups": node.get("group", 1),
    }
    return _to_input_rank(node, ops.conv_transpose(b, x, w, node.optional_const(2), **keys))


def _pool(kind: str, b: Builder, node: OnnxNode) -> Tensor:
    if _pair(node, "dilations", 1) != [1, 1]:
        raise UnsupportedError("pooling with dilation")
    size = _pair(node, "kernel_shape", 1)
    keys: dict[str, Any] = _window(node, size) | {
        "ceil": bool(node.get("ceil_mode")),
        "count_padding": bool(node.get("count_include_pad")),
    }
    return _to_input_rank(node, ops.pool(b, _image(node), kind, size, **keys))


def _resize(b: Builder, node: OnnxNode) -> Tensor:
    mode, is_old = node.get("mode", "nearest"), node.opset < 11
    coordinates = node.get(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    rounding = node.get("nearest_mode", "floor" if is_old else "round_prefer_floor")
    sizes = _resized(node, node.numbers(1 if is_old else 2, "scales"), node.numbers(3))
    form = (mode, coordinates, rounding if mode == "nearest" else "")
    is_centred = coordinates in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    is_closest = mode == "nearest" and is_centred and rounding.startswith("round")
    if is_closest and not any(new % old for new, old in zip(sizes, node.x.shape)):
        form = ("nearest", "asymmetric", "floor")  # Whole factors have no ties: cells repeat.
    if (
        form not in _COORDINATES
        or node.get("antialias")
        or node.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise UnsupportedError(f"resizing by {', '.join(filter(None, form))} with these settings")
    if sizes[:2] != list(node.x.shape[:2]):
        raise UnsupportedError("resizing of the batch or the channels")
    kind, size = "nearest" if mode == "nearest" else "bilinear", [1, *sizes[2:]][-2:]
    x = _image(node)
    for axis, new in enumerate(size, 2):
        if new == 1 and coordinates == "pytorch_half_pixel":  # A lone cell is the first cell.
            x = ops.slice(b, x, axis, 0, 1)
    return _to_input_rank(node, ops.resize(b, x, size, kind, coordinates=_COORDINATES[form]))


def _resized(node: OnnxNode, scales: list[float] | None, sizes: list[int] | None) -> list[int]:
    shape = list(node.x.shape)
    for axis, number in zip(
        node.get("axes", range(len(shape))), sizes or scales or (), strict=True
    ):
        if (size := number if sizes else shape[axis] * number) != int(size):
            raise UnsupportedError("resizing by a factor that gives no whole size")
        shape[axis] = int(size)
    return shape


OPERATORS: dict[str, Converter[OnnxNode]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": partial(_pool, "max"),
    "AveragePool": partial(_pool, "average"),
    "Resize": _resize,
    "Upsample": _resize,
}
