"""The operators that compute on arrays as they lie, in whatever layout."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.interop.importing import Const, Tensor, UnsupportedError, ops
from nntrain.interop.ms.schema import FLOAT16, FLOAT32, Act, Reduce
from nntrain.interop.ms.steps import Step, chosen


def _fully_connected(s: Step) -> Tensor:
    x, matrix = s.x, s.constant(1).transpose(1, 0)
    kept = x.shape[: s.f.axis] if s.f.use_axis else (-1,)
    x = ops.reshape(s.b, x, (*kept, matrix.shape[0]))
    return s.activated(ops.dense(s.b, x, matrix, s.optional(2)))


def _matmul(s: Step) -> Tensor:
    def turned(x: Any, wanted: bool) -> Any:
        if isinstance(x, Const) and x.ndim > 2 and math.prod(x.shape[:-2]) == 1:
            x = x.reshape(*x.shape[-2:])
        return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if wanted else x

    x = turned(s.input(0), s.f.transpose_a)
    y = turned(s.input(1, -2 if s.f.transpose_b else -1), s.f.transpose_b)
    if isinstance(x, Tensor) and isinstance(y, Const) and y.ndim == 2:
        return s.activated(ops.dense(s.b, x, y, s.optional(2)))
    return s.activated(_combined(s, "add", [ops.matmul(s.b, x, y), *s.inputs[2:]]))


def _combined(s: Step, kind: str, operands: list[Any]) -> Any:
    def combine(x: Any, y: Any) -> Tensor | Const:
        if isinstance(x, Const) and isinstance(y, Const):  # Arithmetic on shapes.
            if max(x.array.size, y.array.size) > 8:
                raise UnsupportedError("arithmetic on weights")
            return Const(np.asarray(getattr(np, kind)(x.array, y.array), x.array.dtype))
        return ops.arithmetic(s.b, kind, x, y)

    return functools.reduce(combine, operands)


def _arithmetic(kind: str) -> Callable[[Step], Tensor]:
    return lambda s: s.activated(_combined(s, kind, s.inputs))


def _maximum(s: Step) -> Tensor:
    """Old files spell a leaky relu as the maximum of x and a multiple of x."""
    for x, other in (s.inputs, s.inputs[::-1]):
        if isinstance(x, Tensor) and isinstance(other, Tensor) and x.axes == other.axes:
            draft = s.b.drafts[other.source.layer]
            is_multiple = draft.kind == "rescale" and list(draft.properties) == ["scale"]
            if is_multiple and draft.sources == (x.source,) and 0 < draft.properties["scale"] < 1:
                return ops.leaky_relu(s.b, x, draft.properties["scale"])
    return _combined(s, "maximum", s.inputs)


def _eltwise(s: Step) -> Tensor:
    return _combined(s, chosen(("multiply", "add", "maximum"), s.f.mode, "mode"), s.inputs)


def _scale(s: Step) -> Tensor:
    y, (axis,) = s.x, s.x.counted([s.f.axis])
    for kind, operand in zip(("multiply", "add"), s.inputs[1:]):
        if isinstance(operand, Const):
            operand = operand.reshape(*operand.shape, *[1] * (y.ndim - axis - operand.ndim))
        else:
            operand = operand.unsqueeze(*range(operand.ndim, y.ndim - axis))
        y = ops.arithmetic(s.b, kind, y, operand)
    return s.activated(y)


def _fused_batch_norm(s: Step) -> Tensor:
    gamma, beta, mean, variance = (s.constant(place) for place in range(1, 5))
    keys = {"axis": -1, "epsilon": s.f.epsilon, "momentum": 1 - s.f.momentum}
    return ops.batch_norm(s.b, s.x, mean, variance, gamma, beta, **keys)


def _batch_norm(s: Step) -> Tensor:
    return ops.batch_norm(s.b, s.x, s.constant(1), s.constant(2), axis=-1, epsilon=s.f.epsilon)


def _layer_norm(s: Step) -> Tensor:
    (first,), (first_of_weights,) = s.x.counted([s.f.axis]), s.x.counted([s.f.weight_axis])
    if first != first_of_weights:
        raise UnsupportedError("weights for other axes than it normalizes")
    axes = range(first, s.x.ndim)
    return ops.layer_norm(s.b, s.x, s.optional(1), s.optional(2), axes=axes, epsilon=s.f.epsilon)


def _activation(s: Step) -> Tensor:
    match s.f.act:
        case Act.LEAKY_RELU:
            return ops.leaky_relu(s.b, s.x, s.f.alpha)
        case Act.ELU:
            return ops.elu(s.b, s.x, s.f.alpha)
        case Act.HARD_TANH:
            return ops.clip(s.b, s.x, s.f.low, s.f.high)
        case Act.GELU if s.f.approximate:
            return ops.activation(s.b, s.x, "tanh_gelu")
    return s.activated(s.x)


def _clip(s: Step) -> Tensor:
    limits = [s.f.low, s.f.high]
    for place in range(1, len(s.node.inputs)):
        limits[place - 1] = s.constant(place).array.item()
    return ops.clip(s.b, s.x, *limits)


def _reduce(s: Step) -> Tensor:
    f, x = s.f, s.x
    axes = (s.integers(1) if s.optional(1) else []) or list(range(x.ndim))
    if f.to_end:
        axes = list(range(x.counted(axes)[0], x.ndim))
    if f.mode == Reduce.PRODUCT:
        y = functools.reduce(functools.partial(_product, s), axes, x)
        y = y if f.keep else y.squeeze(*axes)
    else:
        kind = chosen(("mean", "max", "min", "", "sum", "sum"), f.mode, "mode")
        x = ops.power(s.b, x, 2) if f.mode == Reduce.SUM_OF_SQUARES else x
        y = ops.reduce(s.b, x, kind, axes, f.keep)
    return ops.rescale(s.b, y, f.coefficient or 1)


def _product(s: Step, x: Tensor, axis: int) -> Tensor:
    """No layer takes one, so the axis is folded in half until one cell is left."""
    while (size := x.shape[axis]) > 1:
        x = ops.pad(s.b, x, [(0, size % 2 * (n == axis % x.ndim)) for n in range(x.ndim)], value=1)
        halves = [ops.slice(s.b, x, axis, start, None, 2) for start in (0, 1)]
        x = _combined(s, "multiply", halves)
    return x


def _exp(s: Step) -> Tensor:
    factor = 1 if s.f.base == -1 else math.log(s.f.base)
    return ops.unary(s.b, ops.rescale(s.b, s.x, s.f.scale * factor, s.f.shift * factor), "exp")


def _power(s: Step) -> Tensor:
    return ops.power(s.b, ops.rescale(s.b, s.x, s.f.scale, s.f.shift), s.constant(1).array.item())


def _cast(s: Step) -> Any:
    """All is computed in float32. Whole numbers, such as shapes and indices, stay as they are."""
    x, (target,) = s.input(0), s.integers(1)
    if target in (FLOAT16, FLOAT32):
        return Const(x.array.astype(np.float32)) if isinstance(x, Const) and x.key is None else x
    if isinstance(x, Const):
        return Const(x.array.astype(int))
    is_real = s.model.tensors[s.node.inputs[0]].data_type in (FLOAT16, FLOAT32)
    if is_real and x.source.layer not in s.b.inputs:
        raise UnsupportedError("rounding to whole numbers")
    return x


def _dropout(s: Step) -> Tensor:
    y = s.b.layer("dropout", [s.x], dropout_rate=1 - np.float32(s.f.keep))
    return replace(y, axes=s.x.axes)


def _compare(relation: str) -> Callable[[Step], Tensor]:
    return lambda s: ops.compare(s.b, relation, *s.inputs)


def _unary(kind: str) -> Callable[[Step], Tensor]:
    return lambda s: ops.unary(s.b, s.x, kind)


OPERATORS: dict[str, Callable[[Step], Any]] = {
    "Abs": _unary("abs"),
    "Activation": _activation,
    "AddFusion": _arithmetic("add"),
    "AddN": _arithmetic("add"),
    "BatchNorm": _batch_norm,
    "BiasAdd": _arithmetic("add"),
    "Cast": _cast,
    "Clip": _clip,
    "Cos": _unary("cos"),
    "DivFusion": _arithmetic("divide"),
    "Dropout": _dropout,
    "Eltwise": _eltwise,
    "Elu": lambda s: ops.elu(s.b, s.x, s.f.alpha),
    "Erf": _unary("erf"),
    "ExpFusion": _exp,
    "FullConnection": _fully_connected,
    "FusedBatchNorm": _fused_batch_norm,
    "LayerNormFusion": _layer_norm,
    "LeakyRelu": lambda s: ops.leaky_relu(s.b, s.x, s.f.slope),
    "Log": _unary("log"),
    "LogSoftmax": lambda s: ops.softmax(s.b, s.x, s.f.axis, log=True),
    "MatMulFusion": _matmul,
    "Maximum": _maximum,
    "Minimum": _arithmetic("minimum"),
    "MulFusion": _arithmetic("multiply"),
    "Neg": _unary("negative"),
    "PowFusion": _power,
    "PReLUFusion": lambda s: ops.prelu(s.b, s.x, s.constant(1).reshape(-1)),
    "RealDiv": _arithmetic("divide"),
    "Reciprocal": lambda s: ops.power(s.b, s.x, -1),
    "ReduceFusion": _reduce,
    "Rsqrt": lambda s: ops.power(s.b, s.x, -0.5),
    "ScaleFusion": _scale,
    "Sin": _unary("sin"),
    "Softmax": lambda s: ops.softmax(s.b, s.x, (*s.f.axes, -1)[0]),
    "Sqrt": _unary("sqrt"),
    "Square": lambda s: ops.power(s.b, s.x, 2),
    "SquaredDifference": lambda s: ops.power(s.b, _combined(s, "subtract", s.inputs), 2),
    "SubFusion": _arithmetic("subtract"),
    **{
        relation.title().replace("_", ""): _compare(relation)
        for relation in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    },
}
