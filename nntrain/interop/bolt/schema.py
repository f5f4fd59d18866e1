"""Bolt's operator types, and the parameters that each is stored with."""

from typing import Any

import numpy as np

OLDEST, NEWEST = 20201120, 20220831
"""The versions of the file format that are known."""

MAX_RANK = 20

_TYPES = """
    None:0 Input:92 Conv:108 Deconvolution:108 FC:136 RNN:36 MatMul:4 Resize:56
    BilateralSliceApply:4 Pooling:60 Scale:8 PRelu:0 BatchNorm:16 LayerNorm:8 L2Norm:0 Reduction:48
    ArgMax:4 Softmax:4 SoftmaxWithLoss:0 LogSoftmax:4 Clip:8 Power:12 Sigmoid:0 Relu:4 Relu6:0
    HSwish:0 HSigmoid:0 Gelu:0 TanH:0 Mish:0 Erf:0 Gather:12 Embedding:16 Pad:40 Eltwise:52 Concat:8
    Slice:40 TfSlice:140 Cast:4 Shape:0 ConstantOfShape:8 Transpose:40 Reshape:44 Squeeze:36
    Unsqueeze:36 Space2Depth:4 Depth2Space:12 Constant:0 ChannelResize:140 PreAllocatedMemory:96
    SharedWeight:92 Copy:28 Check:4 Repeat:8 Jump:0 Attention:12 AttentionMask:12
    RelativePositionEmbedding:16 RelativeShift:8 PriorBox:68 DetectionOutput:20
    Yolov3DetectionOutput:140 MultiHeadAttention:1116 SqDiff:0 Tile:40 Splice:44 Neg:0 Greater:0
    Where:0 Softplus:0 Exp:0 OneHot:16 Tdnn:52 Dropout:0 TopK:16 SpaceToBatchNd:0 BatchToSpaceNd:0
    Abs:0 NonZero:0 Sign:0 HSwishNoDiv:0 InstanceNorm:12 Expand:36 Scatter:4 Select:0 Not:0
    Reciprocal:0 Log:0 GenerateProposals:40 RoIAlign:24 GAT:24 QuantizeLinear:8 Round:0 Floor:0
    Ceil:0 Random:56 Cum:12 GridSample:16 NonMaxSuppression:16 Range:16 Swish:0 Sin:0 Cos:0 Elu:4
    Einsum:36 UnPooling:60 Flatten:4 ConvertColor:12 Lut:0 LutPreprocess:0
"""
_SIZES = {name: int(size) for name, size in (item.split(":") for item in _TYPES.split())}

KINDS = tuple(_SIZES)
"""The operator types, indexed by their number in a file."""

_SHORTER = (
    (20201121, {"Conv": 96, "Deconvolution": 96, "LayerNorm": 0, "MatMul": 2}),
    (20211022, {"Transpose": 36}),
    (20220126, {"Pooling": 56}),
    (20220817, {"Resize": 44}),
    (20220831, {"Input": 36, "SharedWeight": 36}),
)
"""Before each version, these operators lacked their last parameters."""

_CHANGED = ("Gather", "Scatter", "PreAllocatedMemory")
"""Their size before the newest version is not known."""


def parameter_bytes(version: int) -> list[dict[str, int]]:
    """Return the parameter sizes by operator type, for each layout that this version has had."""
    sizes = {kind: _SIZES[kind] for kind in KINDS if version == NEWEST or kind not in _CHANGED}
    for before, shorter in _SHORTER:
        if version < before:
            sizes |= shorter
    # Pooling grew some time before the version did.
    return [sizes, {**sizes, "Pooling": _SIZES["Pooling"]}] if version == 20211021 else [sizes]


def stored_rank(version: int) -> int:
    """How many sizes a tensor's descriptor has room for."""
    return 6 if version < NEWEST else MAX_RANK


def _struct(**fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True).newbyteorder("<")


# Triples are depth, height, width; pads are before, after, top, bottom, left, right.
_CONVOLUTION = _struct(
    outputs="i4", kernel="3i4", stride="3i4", pads="6i4", groups="i4", dilation="3i4",
    true_outputs="i4", variant="i4", depthwise_activation="i4", activation="i4", slope="2f4",
    rounding="i4", output_pads="3i4",
)  # fmt: skip
_AXIS = _struct(axis="i4")
_AXES = _struct(axes="8i4", count="i4")

PARAMETERS = {
    "Conv": _CONVOLUTION,
    "Deconvolution": _CONVOLUTION,
    "FC": _struct(outputs="i4", count="i4", slices="32i4"),
    "RNN": _struct(
        mode="i4", units="i4", steps="i4", projection="i4", zoneout="2f4", bidirectional="?",
        forget_bias="f4", activation="i4",
    ),
    "MatMul": _struct(transpose_a="?", transpose_b="?"),
    "Resize": _struct(
        sizes="2i4", scales="4f4", size_count="i4", scale_count="i4", mode="i4", coordinates="i4",
        rounding="i4", zoom="f4",
    ),
    "Pooling": _struct(
        kernel="3i4", stride="3i4", pads="6i4", rounding="i4", mode="i4", count_padding="?"
    ),
    "Scale": _AXIS,
    "BatchNorm": _struct(axis="i4", epsilon="f4", factor="f4", momentum="f4"),
    "LayerNorm": _AXIS,
    "Reduction": _struct(axes="8i4", count="i4", mode="i4", coefficient="f4", keep="?"),
    "Softmax": _AXIS,
    "LogSoftmax": _AXIS,
    "Clip": _struct(low="f4", high="f4"),
    "Power": _struct(scale="f4", shift="f4", power="f4"),
    "Relu": _struct(slope="f4"),
    "Elu": _struct(alpha="f4"),
    "Gather": _struct(axis="i4", by_element="?", batch_axes="i4"),
    "Pad": _struct(depth="2i4", pads="6i4", value="f4", mode="i4"),
    "Eltwise": _struct(mode="i4", coefficients="8f4", count="i4", activation="i4"),
    "Concat": _AXIS,
    "Slice": _struct(points="8i4", count="i4", axis="i4"),
    "TfSlice": _struct(
        begin="8i4", end="8i4", step="8i4", from_start="8?", to_end="8?", other_masks="24?"
    ),
    "Transpose": _AXES,
    "Reshape": _struct(shape="8i4", count="i4"),
    "Flatten": _AXIS,
    "Squeeze": _AXES,
    "Unsqueeze": _AXES,
    "Depth2Space": _struct(block="i4", mode="S8"),
    "ChannelResize": _struct(text="S128", groups="i4", before="i4", after="i4"),
    "SharedWeight": _struct(data_type="i4", layout="i4", rank="i4", sizes=f"{MAX_RANK}i4"),
}  # fmt: skip
"""The leading parameters of the operators that are imported."""
