"""The operators that slide a window over an image, or along a signal as an image of one row."""

from collections.abc import Sequence
from typing import Any

from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError, ops
from nntrain.interop.onnx.call import Call
from nntrain.layers.padding import same_padding

_COORDINATES = {
    ("nearest", "asymmetric", "floor"): "asymmetric",
    ("nearest", "half_pixel", "round_prefer_ceil"): "half_pixel",
    ("linear", "half_pixel", ""): "half_pixel",
    ("linear", "pytorch_half_pixel", ""): "half_pixel",
    ("linear", "align_corners", ""): "align_corners",
    ("linear", "asymmetric", ""): "asymmetric",
}


def _image(call: Call) -> Tensor:
    if call.x.ndim not in (3, 4):
        raise UnsupportedError(f"a window of {call.x.ndim - 2} dimensions")
    return call.x.unsqueeze(2) if call.x.ndim == 3 else call.x


def _as_given(call: Call, y: Tensor) -> Tensor:
    return y.squeeze(2) if call.x.ndim == 3 else y


def _pair(call: Call, attribute: str, default: int) -> list[int]:
    return [default, default, *call.get(attribute, ())][-2:]


def _filters(call: Call) -> Const:
    w = call.const(1)
    return w.reshape(*w.shape[:2], 1, -1) if w.ndim == 3 else w


def _window(call: Call, kernel: Sequence[int]) -> dict[str, Any]:
    stride, mode = _pair(call, "strides", 1), call.get("auto_pad", "NOTSET")
    if mode == "SAME_LOWER":
        extents = [(k - 1) * step + 1 for k, step in zip(kernel, _pair(call, "dilations", 1))]
        pairs = map(same_padding, _image(call).shape[2:], extents, stride)
        return {"stride": stride, "padding": [n for pair in pairs for n in pair[::-1]]}
    pads = call.get("pads", [0, 0])
    top, left, bottom, right = (0, pads[0], 0, pads[1]) if len(pads) == 2 else pads
    padding = {"NOTSET": [top, bottom, left, right], "VALID": [0], "SAME_UPPER": "same"}[mode]
    return {"stride": stride, "padding": padding}


def conv(b: Builder, call: Call) -> Tensor:
    x, w = _image(call), _filters(call)
    keys = _window(call, w.shape[2:]) | {"dilation": _pair(call, "dilations", 1)}
    return _as_given(call, ops.conv(b, x, w, call.optional(2), groups=call.get("group", 1), **keys))


def conv_transpose(b: Builder, call: Call) -> Tensor:
    if call.get("output_shape") or call.get("auto_pad", "").startswith("SAME"):
        raise UnsupportedError("padding that follows from the output's shape")
    x, w = _image(call), _filters(call)
    keys: dict[str, Any] = _window(call, w.shape[2:]) | {
        "dilation": _pair(call, "dilations", 1),
        "output_padding": _pair(call, "output_padding", 0),
        "groups": call.get("group", 1),
    }
    return _as_given(call, ops.conv_transpose(b, x, w, call.optional(2), **keys))


def pool(kind: str, b: Builder, call: Call) -> Tensor:
    if _pair(call, "dilations", 1) != [1, 1]:
        raise UnsupportedError("pooling with dilation")
    size = _pair(call, "kernel_shape", 1)
    keys: dict[str, Any] = _window(call, size) | {
        "ceil": bool(call.get("ceil_mode")),
        "count_padding": bool(call.get("count_include_pad")),
    }
    return _as_given(call, ops.pool(b, _image(call), kind, size, **keys))


def resize(b: Builder, call: Call) -> Tensor:
    mode, is_old = call.get("mode", "nearest"), call.opset < 11
    coordinates = call.get(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    rounding = call.get("nearest_mode", "floor" if is_old else "round_prefer_floor")
    sizes = _resized(call, call.numbers(1 if is_old else 2, "scales"), call.numbers(3))
    form = (mode, coordinates, rounding if mode == "nearest" else "")
    is_closest = mode == "nearest" and "half_pixel" in coordinates and rounding.startswith("round")
    if is_closest and not any(new % old for new, old in zip(sizes, call.x.shape)):
        form = ("nearest", "asymmetric", "floor")  # Whole factors have no ties: cells repeat.
    if (
        form not in _COORDINATES
        or call.get("antialias")
        or call.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise UnsupportedError(f"resizing by {', '.join(filter(None, form))} with these settings")
    if sizes[:2] != list(call.x.shape[:2]):
        raise UnsupportedError("resizing of the batch or the channels")
    kind, size = "nearest" if mode == "nearest" else "bilinear", [1, *sizes[2:]][-2:]
    return _as_given(call, ops.resize(b, _image(call), size, kind, coordinates=_COORDINATES[form]))


def _resized(call: Call, scales: list[float] | None, sizes: list[int] | None) -> list[int]:
    shape = list(call.x.shape)
    for axis, number in zip(
        call.get("axes", range(len(shape))), sizes or scales or (), strict=True
    ):
        if (size := number if sizes else shape[axis] * number) != int(size):
            raise UnsupportedError("resizing by a factor that gives no whole size")
        shape[axis] = int(size)
    return shape
