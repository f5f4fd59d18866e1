"""MindSpore Lite's operators that reshape, join and slice. Most also take constants."""

import itertools

import numpy as np

from nntrain.interop.importing import Builder, Const, Operand, Tensor, folding, ops
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter, enum_name
from nntrain.interop.ms.node import MsNode


def _reshape(b: Builder, node: MsNode) -> Operand:
    return folding.reshape(
        b, node.operand(0), folding.zeros_copied(node.integers(1), node.operand(0))
    )


def _split(b: Builder, node: MsNode) -> list[Operand]:
    sizes = node.attrs.sizes if any(node.attrs.sizes) else ()
    return folding.split(b, node.x, node.attrs.axis, len(node.outputs), sizes)


def _slice(b: Builder, node: MsNode) -> Operand:
    axes = node.attrs.axes or itertools.count()
    return folding.sized_slice(b, node.operand(0), axes, node.integers(1), node.integers(2))


def _strided_slice(b: Builder, node: MsNode) -> Operand:
    attrs, x, starts = node.attrs, node.operand(0), node.integers(1)
    if attrs.ellipsis or attrs.new_axes:
        raise UnsupportedError("an ellipsis or new axes")
    # From ONNX, a list of axes stands before the steps.
    count = len(node.operands)
    axes = node.integers(3) if count == 5 else range(len(starts))
    steps = node.integers(count - 1) if count > 3 else [1] * len(starts)
    bounds = zip(axes, starts, node.integers(2), steps, strict=True)
    return folding.strided_slice(b, x, bounds, attrs.from_start, attrs.to_end, attrs.shrink)


def _gather(b: Builder, node: MsNode) -> Operand:
    (axis,) = node.integers(2)
    return folding.gather(b, node.operand(0), node.operand(1), axis)


def _pad(b: Builder, node: MsNode) -> Tensor:
    mode = enum_name(("constant", "reflect", "symmetric"), node.attrs.mode, "mode")
    value = given.array.item() if (given := node.optional_const(2)) else node.attrs.value
    return ops.pad(b, node.x, np.reshape(node.integers(1), (-1, 2)).tolist(), mode, value)


OPERATORS: dict[str, Converter[MsNode]] = {
    "Concat": lambda b, node: folding.concat(b, node.operands, node.attrs.axis),
    "ExpandDims": lambda b, node: node.operand(0).unsqueeze(*node.integers(1)),
    "Flatten": lambda b, node: folding.flatten(b, node.x, node.attrs.axis),
    "Gather": _gather,
    "PadFusion": _pad,
    "Reshape": _reshape,
    "Shape": lambda b, node: Const(np.array(node.operand(0).shape)),
    "SliceFusion": _slice,
    "Split": _split,
    "Squeeze": lambda b, node: node.operand(0).squeeze(*node.attrs.axes),
    "Stack": lambda b, node: folding.stack(b, node.operands, node.attrs.axis),
    "StridedSlice": _strided_slice,
    "TileFusion": lambda b, node: ops.tile(b, node.x, node.integers(1), node.attrs.axes),
    "Transpose": lambda b, node: node.operand(0).transpose(*node.integers(1)),
    "Unsqueeze": lambda b, node: node.operand(0).unsqueeze(*node.attrs.axes),
}
