"""MindSpore Lite's products, normalizations and element-wise operators, which take any layout."""

import functools
import math
from dataclasses import replace

import numpy as np

from nntrain.interop.importing import Builder, Const, Operand, Tensor, converters, folding, ops
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter, enum_name
from nntrain.interop.ms.node import MsNode, fused_activation
from nntrain.interop.ms.schema import DATA_TYPES, FLOAT16, FLOAT32, Act, Reduce

_REDUCTIONS: dict[int, str] = {
    Reduce.MEAN: "mean",
    Reduce.MAX: "max",
    Reduce.MIN: "min",
    Reduce.SUM: "sum",
    Reduce.SUM_OF_SQUARES: "sum",
}


def _fully_connected(b: Builder, node: MsNode) -> Operand:
    x, matrix = node.x, node.const(1).transpose(1, 0)
    kept = x.shape[: node.attrs.axis] if node.attrs.use_axis else (-1,)
    x = ops.reshape(b, x, (*kept, matrix.shape[0]))
    return fused_activation(b, node, ops.dense(b, x, matrix, node.optional_const(2)))


def _matmul(b: Builder, node: MsNode) -> Operand:
    x = folding.matmul_operand(node.operand(0), node.attrs.transpose_a)
    y = folding.matmul_operand(node.operand(1), node.attrs.transpose_b)
    if isinstance(x, Tensor) and isinstance(y, Const) and y.ndim == 2:
        return fused_activation(b, node, ops.dense(b, x, y, node.optional_const(2)))
    terms = [ops.matmul(b, x, y), *node.operands[2:]]
    return fused_activation(b, node, folding.arithmetic(b, "add", terms))


def _arithmetic(kind: str) -> Converter[MsNode]:
    return lambda b, node: fused_activation(b, node, folding.arithmetic(b, kind, node.operands))


def _maximum(b: Builder, node: MsNode) -> Operand:
    """Old files spell a leaky relu as the maximum of x and a multiple of x."""
    for x, other in (node.operands, node.operands[::-1]):
        if isinstance(x, Tensor) and isinstance(other, Tensor) and x.axes == other.axes:
            draft = b.drafts[other.source.layer]
            is_multiple = draft.kind == "rescale" and list(draft.properties) == ["scale"]
            if is_multiple and draft.sources == (x.source,) and 0 < draft.properties["scale"] < 1:
                return ops.leaky_relu(b, x, draft.properties["scale"])
    return folding.arithmetic(b, "maximum", node.operands)


def _eltwise(b: Builder, node: MsNode) -> Operand:
    kind = enum_name(("multiply", "add", "maximum"), node.attrs.mode, "mode")
    return folding.arithmetic(b, kind, node.operands)


def _scale(b: Builder, node: MsNode) -> Operand:
    y, (axis,) = node.x, node.x.normalize_axes([node.attrs.axis])
    for kind, operand in zip(("multiply", "add"), node.operands[1:]):
        if isinstance(operand, Const):
            operand = operand.reshape(*operand.shape, *[1] * (y.ndim - axis - operand.ndim))
        else:
            operand = operand.unsqueeze(*range(operand.ndim, y.ndim - axis))
        y = ops.arithmetic(b, kind, y, operand)
    return fused_activation(b, node, y)


def _fused_batch_norm(b: Builder, node: MsNode) -> Tensor:
    gamma, beta, mean, variance = (node.const(index) for index in range(1, 5))
    keys = {"axis": -1, "epsilon": node.attrs.epsilon, "momentum": 1 - node.attrs.momentum}
    return ops.batch_norm(b, node.x, mean, variance, gamma, beta, **keys)


def _batch_norm(b: Builder, node: MsNode) -> Tensor:
    mean, variance = node.const(1), node.const(2)
    return ops.batch_norm(b, node.x, mean, variance, axis=-1, epsilon=node.attrs.epsilon)


def _layer_norm(b: Builder, node: MsNode) -> Tensor:
    x, attrs = node.x, node.attrs
    if x.normalize_axes([attrs.axis]) != x.normalize_axes([attrs.weight_axis]):
        raise UnsupportedError("weights for other axes than it normalizes")
    gamma, beta = node.optional_const(1), node.optional_const(2)
    axes = range(x.ndim)[attrs.axis :]
    return ops.layer_norm(b, x, gamma, beta, axes=axes, epsilon=attrs.epsilon)


def _activation(b: Builder, node: MsNode) -> Operand:
    match node.attrs.act:
        case Act.LEAKY_RELU:
            return ops.leaky_relu(b, node.x, node.attrs.alpha)
        case Act.ELU:
            return ops.elu(b, node.x, node.attrs.alpha)
        case Act.HARD_TANH:
            return ops.clip(b, node.x, node.attrs.low, node.attrs.high)
        case Act.GELU:
            return ops.gelu(b, node.x, node.attrs.approximate)
    return fused_activation(b, node, node.x)


def _clip(b: Builder, node: MsNode) -> Tensor:
    limits = [node.attrs.low, node.attrs.high]
    for index in range(1, len(node.inputs)):
        limits[index - 1] = node.array(index).item()
    return ops.clip(b, node.x, *limits)


def _reduce(b: Builder, node: MsNode) -> Tensor:
    attrs, x = node.attrs, node.x
    axes = (node.integers(1) if node.has_input(1) else []) or list(range(x.ndim))
    if attrs.to_end:
        axes = list(range(x.normalize_axes(axes)[0], x.ndim))
    if attrs.mode == Reduce.PRODUCT:
        y = functools.reduce(functools.partial(_product, b), axes, x)
        y = y if attrs.keep else y.squeeze(*axes)
    else:
        kind = enum_name(_REDUCTIONS, attrs.mode, "mode")
        x = ops.power(b, x, 2) if attrs.mode == Reduce.SUM_OF_SQUARES else x
        y = ops.reduce(b, x, kind, axes, attrs.keep)
    return ops.rescale(b, y, attrs.coefficient or 1)


def _product(b: Builder, x: Tensor, axis: int) -> Tensor:
    """No layer reduces by product, so multiply halves of the axis until one element is left."""
    while (size := x.shape[axis]) > 1:
        x = ops.pad(b, x, [(0, size % 2 * (n == axis % x.ndim)) for n in range(x.ndim)], value=1)
        halves = [ops.slice(b, x, axis, start, None, 2) for start in (0, 1)]
        x = ops.arithmetic(b, "multiply", *halves)
    return x


def _exp(b: Builder, node: MsNode) -> Tensor:
    factor = 1 if node.attrs.base == -1 else math.log(node.attrs.base)
    exponent = ops.rescale(b, node.x, node.attrs.scale * factor, node.attrs.shift * factor)
    return ops.unary(b, exponent, "exp")


def _power(b: Builder, node: MsNode) -> Tensor:
    base = ops.rescale(b, node.x, node.attrs.scale, node.attrs.shift)
    return converters.power(b, base, node.operand(1))


def _cast(b: Builder, node: MsNode) -> Operand:
    x, (target,) = node.operand(0), node.integers(1)
    if target in (FLOAT16, FLOAT32):
        return Const(x.array.astype(np.float32)) if isinstance(x, Const) and x.key is None else x
    if isinstance(x, Const):
        return Const(x.array.astype(int))
    old, new = (np.dtype(DATA_TYPES[each]) for each in (node.input_types[0], target))
    return converters.cast(b, x, old, new)


def _dropout(b: Builder, node: MsNode) -> Tensor:
    y = b.layer("dropout", [node.x], dropout_rate=1 - np.float32(node.attrs.keep))
    return replace(y, axes=node.x.axes)


OPERATORS: dict[str, Converter[MsNode]] = {
    **converters.common("Abs", "Cos", "Erf", "Log", "Sin", Neg="negative"),
    **converters.common("Reciprocal", "Rsqrt", "Sqrt", "Square", "SquaredDifference"),
    **converters.common("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    **converters.common("Minimum", AddN="add", BiasAdd="add", RealDiv="divide"),
    **converters.common("LogicalAnd", "LogicalOr", "LogicalNot", "Floor", "Ceil"),
    "Activation": _activation,
    "AddFusion": _arithmetic("add"),
    "BatchNorm": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "DivFusion": _arithmetic("divide"),
    "Dropout": _dropout,
    "Eltwise": _eltwise,
    "Elu": lambda b, node: ops.elu(b, node.x, node.attrs.alpha),
    "ExpFusion": _exp,
    "FullConnection": _fully_connected,
    "FusedBatchNorm": _fused_batch_norm,
    "LayerNormFusion": _layer_norm,
    "LeakyRelu": lambda b, node: ops.leaky_relu(b, node.x, node.attrs.slope),
    "LogSoftmax": lambda b, node: ops.softmax(b, node.x, node.attrs.axis, log=True),
    "MatMulFusion": _matmul,
    "Maximum": _maximum,
    "MulFusion": _arithmetic("multiply"),
    "PowFusion": _power,
    "PReLUFusion": lambda b, node: ops.prelu(b, node.x, node.const(1).reshape(-1)),
    "ReduceFusion": _reduce,
    "ScaleFusion": _scale,
    "Softmax": lambda b, node: ops.softmax(b, node.x, (*node.attrs.axes, -1)[0]),
    "SubFusion": _arithmetic("subtract"),
}
