"""The table of TFLite operators, and the layers that each becomes."""

import itertools
import math
from functools import partial
from typing import Any

from nntrain.interop.importing import Builder, Operand, Tensor, converters, folding, ops
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter
from nntrain.interop.tflite.node import TfliteNode
from nntrain.interop.tflite.schema import Flat, numbers, tfl
from nntrain.layers.padding import same_padding

_FUSED_ACTIVATIONS = {
    tfl.ActivationFunctionType.NONE: "none",
    tfl.ActivationFunctionType.RELU: "relu",
    tfl.ActivationFunctionType.RELU6: "relu6",
    tfl.ActivationFunctionType.TANH: "tanh",
}


def fused_activation(b: Builder, node: TfliteNode, y: Tensor) -> Operand:
    number = node.get("fusedActivationFunction", tfl.ActivationFunctionType.NONE)
    if number == tfl.ActivationFunctionType.RELU_N1_TO_1:
        return ops.clip(b, y, -1, 1)
    return converters.fused_activation(b, y, _FUSED_ACTIVATIONS, number)


def _convolve(b: Builder, node: TfliteNode) -> Tensor:
    x, filters = node.x.channels_first(), node.const(1)
    depthwise = node.kind == "DEPTHWISE_CONV_2D"
    filters = filters.transpose(3, 0, 1, 2) if depthwise else filters.transpose(0, 3, 1, 2)
    # The groups are those of the file, even if the input has other channels now.
    groups = node.original_shape(0)[-1] // filters.shape[1]
    return ops.conv(
        b,
        x,
        filters,
        node.optional_const(2),
        stride=node.pair("stride{}"),
        dilation=node.pair("dilation{}Factor"),
        padding=node.padding,
        groups=groups,
    ).channels_last()


def _convolve_transposed(b: Builder, node: TfliteNode) -> Tensor:
    filters, strides = node.const(1).transpose(3, 0, 1, 2), node.pair("stride{}")
    sides = zip(node.original_shape(2)[1:3], node.output_shape()[1:3])
    padding, extra = [], []
    for (size, wanted), extent, stride in zip(sides, filters.shape[2:], strides):
        before, after = same_padding(wanted, extent, stride) if node.padding == "same" else (0, 0)
        padding += [before, after]
        extra.append(wanted + before + after - (size - 1) * stride - extent)
    x = node.tensor(2).channels_first()
    return ops.conv_transpose(
        b, x, filters, node.optional_const(3), stride=strides, padding=padding, output_padding=extra
    ).channels_last()


def _dense(b: Builder, node: TfliteNode) -> Tensor:
    if node.get("weightsFormat"):
        raise UnsupportedError("shuffled weights")
    x, matrix = node.x, node.const(1)
    if x.ndim != 2 and not node.get("keepNumDims"):
        is_flatten = math.prod(node.original_shape(0)[1:]) == matrix.shape[1]
        x = ops.reshape(b, x, (b.batch, -1) if is_flatten else (-1, matrix.shape[1]))
    return ops.dense(b, x, matrix.transpose(1, 0), node.optional_const(2))


def pools_everything(flat: Flat, operator: Any) -> bool:
    """Whether a pooling window covers the whole image, and so must follow a new input size."""
    options = operator.builtinOptions
    if not isinstance(options, tfl.Pool2DOptionsT):
        return False
    size = options.filterHeight, options.filterWidth
    image, result = flat.shape(operator.inputs[0]), flat.shape(operator.outputs[0])
    return size == image[1:3] and result[1:3] == (1, 1)


def _pool(b: Builder, node: TfliteNode) -> Tensor:
    is_max = node.kind == "MAX_POOL_2D"
    if pools_everything(node.flat, node.operator):
        return ops.reduce(b, node.x, "max" if is_max else "mean", (1, 2), True)
    return ops.pool(
        b,
        node.x.channels_first(),
        "max" if is_max else "average",
        (node.get("filterHeight", 0), node.get("filterWidth", 0)),
        stride=node.pair("stride{}"),
        padding=node.padding,
    ).channels_last()


def _resize(b: Builder, node: TfliteNode) -> Tensor:
    x, before = node.x.channels_first(), node.original_shape(0)[1:3]
    size = [new * now // old for new, now, old in zip(node.integers(1), x.shape[2:], before)]
    coordinates = "half_pixel" if node.get("halfPixelCenters") else "asymmetric"
    coordinates = "align_corners" if node.get("alignCorners") else coordinates
    kind = "bilinear" if node.kind == "RESIZE_BILINEAR" else "nearest"
    return ops.resize(b, x, size, kind, coordinates=coordinates).channels_last()


def _rearrange_blocks(b: Builder, node: TfliteNode) -> Tensor:
    x, side = node.x, node.get("blockSize", 0)
    batch, height, width, _ = x.shape
    if node.kind == "DEPTH_TO_SPACE":
        parts, result = (height, width, side, side), (height * side, width * side)
    else:
        parts, result = (height // side, side, width // side, side), (height // side, width // side)
    blocks = ops.reshape(b, x, (batch, *parts, -1)).transpose(0, 1, 3, 2, 4, 5)
    return ops.reshape(b, blocks, (batch, *result, -1))


def _matmul(b: Builder, node: TfliteNode) -> Tensor:
    x = folding.matmul_operand(node.operand(0), node.get("adjX"))
    y = folding.matmul_operand(node.operand(1), node.get("adjY"))
    return ops.matmul(b, x, y)


def _softmax(b: Builder, node: TfliteNode) -> Tensor:
    return ops.softmax(b, ops.rescale(b, node.x, node.get("beta", 1)), -1)


def _l2_normalize(b: Builder, node: TfliteNode) -> Tensor:
    x = node.x
    squares = ops.clip(b, ops.reduce(b, ops.power(b, x, 2), "sum", [-1], True), 1e-12, None)
    return ops.arithmetic(b, "multiply", x, ops.power(b, squares, -0.5))


def _reduce(kind: str, b: Builder, node: TfliteNode) -> Tensor:
    axes = sorted(set(node.x.normalize_axes(set(node.integers(1)))))
    return ops.reduce(b, node.x, kind, axes, node.get("keepDims"))


def _pad(b: Builder, node: TfliteNode) -> Tensor:
    mode = (
        ("reflect", "symmetric")[node.get("mode", 0)] if node.kind == "MIRROR_PAD" else "constant"
    )
    value = node.array(2).item() if node.has_input(2) else 0
    x, widths = node.x, node.array(1).tolist()
    if mode != "constant" and any(max(width) > size for width, size in zip(widths, x.shape)):
        raise ValueError(f"it cannot mirror {widths} cells of {x.shape}")
    return ops.pad(b, x, widths, mode, value)


def _slice(b: Builder, node: TfliteNode) -> Operand:
    return folding.sized_slice(b, node.x, itertools.count(), node.integers(1), node.integers(2))


def _strided_slice(b: Builder, node: TfliteNode) -> Operand:
    if node.get("ellipsisMask") or node.get("newAxisMask") or node.get("offset"):
        raise UnsupportedError("an ellipsis, a new axis or an offset")
    bounds = zip(itertools.count(), node.integers(1), node.integers(2), node.integers(3))
    masks = (node.get(name, 0) for name in ("beginMask", "endMask", "shrinkAxisMask"))
    return folding.strided_slice(b, node.x, bounds, *masks)


def _split(b: Builder, node: TfliteNode) -> list[Operand]:
    (axis,) = node.integers(0)
    return folding.split(b, node.tensor(1), axis, len(node.outputs))


def _split_by_sizes(b: Builder, node: TfliteNode) -> list[Operand]:
    return folding.split(b, node.x, node.integers(2)[0], len(node.outputs), node.integers(1))


def _unpack(b: Builder, node: TfliteNode) -> list[Operand]:
    axis = node.get("axis", 0)
    return [part.squeeze(axis) for part in folding.split(b, node.x, axis, len(node.outputs))]


def _gather(b: Builder, node: TfliteNode) -> Operand:
    if batch_axes := node.get("batchDims"):
        x, indices = node.x, node.tensor(1)
        if not batch_axes == node.get("axis") == x.ndim - 1 == indices.ndim - 1:
            raise UnsupportedError("separate indices for each sample, of more than single values")
        return ops.take_along(b, x, indices, -1)
    return folding.gather(b, node.operand(0), node.operand(1), node.get("axis", 0))


def _cast(b: Builder, node: TfliteNode) -> Tensor:
    flat, y = node.flat, node.operator.outputs[0]
    if {flat.kind(operator) for operator in flat.operators if y in operator.inputs} == {"GATHER"}:
        return node.x  # The layers that take indices cut off fractions by themselves.
    old, new = flat.dtype(node.operator.inputs[0]), flat.dtype(y)
    if new.kind in "iu" and new.itemsize < 4:  # It could overflow.
        raise UnsupportedError(f"a cast to {new}")
    return converters.cast(b, node.x, old, new)


_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}

OPERATORS: dict[str, Converter[TfliteNode]] = {
    **converters.common("RELU", "RELU6", "ELU", "TANH", "HARD_SWISH", "LOG_SOFTMAX"),
    **converters.common("ABS", "EXP", "LOG", "SIN", "COS", LOGISTIC="sigmoid", NEG="negative"),
    **converters.common("SQRT", "RSQRT", "SQUARE", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM"),
    **converters.common("ADD", ADD_N="add", SUB="subtract", MUL="multiply", DIV="divide"),
    **converters.common("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
    **converters.common("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "FLOOR", "CEIL", "ROUND"),
    "CONV_2D": _convolve,
    "DEPTHWISE_CONV_2D": _convolve,
    "TRANSPOSE_CONV": _convolve_transposed,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _matmul,
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), _pool),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _rearrange_blocks),
    "RELU_N1_TO_1": converters.apply(ops.clip, -1, 1),
    "RELU_0_TO_1": converters.apply(ops.clip, 0, 1),
    "LEAKY_RELU": lambda b, node: ops.leaky_relu(b, node.x, node.get("alpha", 0)),
    "PRELU": lambda b, node: ops.prelu(b, node.x, node.const(1)),
    "GELU": lambda b, node: ops.gelu(b, node.x, node.get("approximate")),
    "SOFTMAX": _softmax,
    "L2_NORMALIZATION": _l2_normalize,
    "POW": lambda b, node: converters.power(b, *node.operands),
    "SELECT_V2": lambda b, node: ops.where(b, *node.operands),
    **{name: partial(_reduce, kind) for name, kind in _REDUCTIONS.items()},
    "RESHAPE": lambda b, node: ops.reshape(b, node.x, node.output_shape()),
    "SQUEEZE": lambda b, node: node.x.squeeze(*numbers(node.get("squeezeDims"))),
    "EXPAND_DIMS": lambda b, node: node.x.unsqueeze(*node.integers(1)),
    "TRANSPOSE": lambda b, node: node.x.transpose(*node.integers(1)),
    "CONCATENATION": lambda b, node: folding.concat(b, node.operands, node.get("axis", 0)),
    "PACK": lambda b, node: folding.stack(b, node.operands, node.get("axis", 0)),
    "UNPACK": _unpack,
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    "TILE": lambda b, node: ops.tile(b, node.x, node.integers(1)),
    "GATHER": _gather,
    "CAST": _cast,
}
