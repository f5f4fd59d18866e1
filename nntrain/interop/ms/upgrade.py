"""Converts a model from the schema before release 1.2 to the current one, node by node."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from nntrain.interop.importing.errors import corrupt
from nntrain.interop.ms.container import MsFile, StoredNode, Tensor
from nntrain.interop.ms.schema import CURRENT, TO_NCHW, TO_NHWC, PadMode

_RENAMED = {
    **{kind: f"{kind}Fusion" for kind in ("Add", "Sub", "Mul", "Div", "MatMul", "Scale")},
    "Exp": "ExpFusion",
    "LeakyReLU": "LeakyRelu",
    **{
        kind: kind
        for kind in (
            *("Abs", "Activation", "AddN", "BatchNorm", "BiasAdd", "Clip", "Concat", "Cos"),
            *("Eltwise", "Elu", "Flatten", "FullConnection", "FusedBatchNorm", "Log", "Maximum"),
            *("Minimum", "Neg", "RealDiv", "Rsqrt", "Sin", "Split", "Sqrt", "Square"),
            *("SquaredDifference", "Squeeze", "Stack", "Unsqueeze", "DepthToSpace"),
        )
    },
}
"""The operators that at most changed their name."""

_PAD_MODES = {0: PadMode.EXPLICIT, 1: PadMode.SAME, 2: PadMode.VALID, 4: PadMode.EXPLICIT}


def upgraded(old: MsFile) -> MsFile:
    """Convert a model. Fields that have become inputs are appended to the tensors as constants."""
    tensors, nodes = list(old.tensors), []
    for node in old.nodes:
        kind, fields, constant = _current(node, old)
        inputs = node.inputs
        if constant is not None:
            inputs += (len(tensors),)
            tensors.append(Tensor.constant(f"{node.name}/input", constant))
        nodes.append(StoredNode(node.name, kind, inputs, node.outputs, fields))
    return replace(old, nodes=tuple(nodes), tensors=tuple(tensors), schema=CURRENT)


def _current(node: StoredNode, old: MsFile) -> tuple[str, dict[str, Any], object]:
    """The node's kind and fields today, and the constant that it takes as one more input."""
    fields, f = dict(node.stated), SimpleNamespace(**node.stated)
    alone = len(node.inputs) == 1
    match node.kind:
        case "Conv2D" | "DepthwiseConv2D" | "DeConv2D" | "DeDepthwiseConv2D" if node.inputs[1:]:
            is_plain = node.kind in ("Conv2D", "DepthwiseConv2D")
            kind = "Conv2DFusion" if is_plain else "Conv2dTransposeFusion"
            filters = old.tensors[node.inputs[1]].shape
            groups = filters[0] if "Depthwise" in node.kind and filters else fields.get("groups", 1)
            dilation = f.dilation_h, f.dilation_w
            return kind, {**_window(node), "dilation": dilation, "groups": groups}, None
        case "Pooling":
            kind = "AvgPoolFusion" if f.mean else "MaxPoolFusion"
            return kind, {**_window(node), "ceil": f.ceil, "whole": f.whole}, None
        case "Nchw2Nhwc" | "Nhwc2Nchw":
            return "Transpose", {}, TO_NHWC if node.kind == "Nchw2Nhwc" else TO_NCHW
        case "Transpose":
            return "Transpose", {}, np.array(f.order, int) if alone else None
        case "Reshape":
            return "Reshape", {}, np.array(f.shape, int) if alone else None
        case "ExpandDims":
            return "ExpandDims", {}, np.array([f.axis]) if alone else None
        case "Power":
            return "PowFusion", fields, np.array([float(f.power)]) if alone else None
        case "Dropout":
            return "Dropout", {"keep": 1}, None
        case "SoftMax":
            return "Softmax", {"axes": (f.axis,)}, None
        case "Mean" | "Reduce":
            return "ReduceFusion", fields, np.array(f.axes, int) if alone else None
        case "Pad":
            return "PadFusion", fields, np.resize(f.pads, (len(f.pads) // 2, 2)) if alone else None
        case "PReLU":
            return "PReLUFusion", fields, np.array(f.slope, float) if alone else None
        case "Resize":
            size = np.array([f.height, f.width]) if alone else None
            return "Resize", {**fields, "coordinates": int(f.align_corners)}, size
    return _RENAMED.get(node.kind, f"{node.kind} of the old schema"), fields, None


def _window(node: StoredNode) -> dict[str, Any]:
    f = SimpleNamespace(**node.stated)
    if f.pad_mode not in _PAD_MODES:
        raise corrupt(f"the node {node.name!r} has the unknown pad mode {f.pad_mode}")
    return {
        "kernel": (f.kernel_h, f.kernel_w),
        "stride": (f.stride_h, f.stride_w),
        "pad_mode": _PAD_MODES[f.pad_mode],
        "pads": (f.top, f.bottom, f.left, f.right),
        "act": f.act,
    }
