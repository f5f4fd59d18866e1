"""The ONNX operators that act on each element. True is 1, and whole numbers are held as floats."""

from functools import partial

import numpy as np

from nntrain.errors import warn
from nntrain.interop.importing import Builder, Const, Operand, Tensor, converters, folding, ops
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx.node import RELATIONS, OnnxNode
from nntrain.interop.onnx.patterns import is_usual_hard_sigmoid

ARITHMETIC = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Sum": "add"}
ARITHMETIC |= {"Max": "maximum", "Min": "minimum", "And": "multiply", "Or": "maximum"}

LOWEST = float(np.finfo(np.float32).min)


def number(value: float) -> Const:
    return Const(np.array(value, np.float32))


def truncated(b: Builder, node: OnnxNode, y: Tensor) -> Tensor:
    """Drop the fractions of a result whose type in the file has none."""
    return y if node.dtype.kind == "f" else ops.unary(b, y, "round", mode="trunc")


def _wrapped(b: Builder, node: OnnxNode, y: Tensor) -> Tensor:
    """Let a result overflow as an integer of 8 or 16 bits does."""
    if node.dtype.kind not in "iu" or node.dtype.itemsize > 2:
        return y
    limits = np.iinfo(node.dtype)
    span = 2**limits.bits
    turns = ops.unary(b, ops.rescale(b, y, 1 / span, -limits.min / span), "round", mode="floor")
    return ops.arithmetic(b, "subtract", y, ops.rescale(b, turns, span))


def is_infinite(b: Builder, x: Tensor) -> Tensor:
    return ops.compare(b, "greater", ops.unary(b, x, "abs"), number(-LOWEST))


# Arithmetic


def _arithmetic(kind: str, b: Builder, node: OnnxNode) -> Tensor:
    operands = node.operands
    if len(operands) > 2:  # With the tensors first, no two weights are combined with each other.
        operands.sort(key=lambda x: isinstance(x, Const))
    if kind == "divide" and node.dtype.kind != "f":
        # A product with the reciprocal could fall just short of a whole number.
        return truncated(b, node, ops.elementwise(b, kind, operands))
    y = folding.arithmetic(b, kind, operands)
    assert isinstance(y, Tensor)
    return y if kind in ("maximum", "minimum") else _wrapped(b, node, y)


def _mean(b: Builder, node: OnnxNode) -> Tensor:
    return ops.rescale(b, _arithmetic("add", b, node), 1 / len(node.inputs))


def _pow(b: Builder, node: OnnxNode) -> Tensor:
    x, exponent = map(converters.frozen, node.operands)
    is_fixed = isinstance(exponent, Const) and exponent.array.size == 1
    if is_fixed and exponent.ndim <= x.ndim and np.isfinite(node.array(1)).all():
        return truncated(b, node, ops.power(b, node.x, node.array(1).item()))
    return truncated(b, node, ops.elementwise(b, "pow", [x, exponent]))


def _log1p(b: Builder, node: OnnxNode) -> Tensor:
    if node.dtype == np.float64:  # It exists for its precision, and float32 rounds to its pole.
        raise UnsupportedError("the precision of float64")
    return ops.unary(b, node.x, "log1p")


def _rounding(mode: str) -> Converter[OnnxNode]:
    return lambda b, node: ops.unary(b, node.x, "round", mode=mode)


# Activations


def _hard_sigmoid(b: Builder, node: OnnxNode) -> Tensor:
    alpha, beta = node.get("alpha", 0.2), node.get("beta", 0.5)
    if is_usual_hard_sigmoid(vars(node.attrs)):
        return ops.activation(b, node.x, "hard_sigmoid")
    return ops.clip(b, ops.rescale(b, node.x, alpha, beta), 0, 1)


def _selu(b: Builder, node: OnnxNode) -> Tensor:
    y = ops.elu(b, node.x, node.get("alpha", 1.6732632423543772))
    return ops.rescale(b, y, node.get("gamma", 1.0507009873554805))


def _swish(b: Builder, node: OnnxNode) -> Tensor:
    if (alpha := node.get("alpha", 1)) == 1:
        return ops.activation(b, node.x, "swish")
    gate = ops.activation(b, ops.rescale(b, node.x, alpha), "sigmoid")
    return ops.arithmetic(b, "multiply", node.x, gate)


def _softsign(b: Builder, node: OnnxNode) -> Tensor:
    return ops.arithmetic(b, "divide", node.x, ops.rescale(b, ops.unary(b, node.x, "abs"), 1, 1))


def _thresholded_relu(b: Builder, node: OnnxNode) -> Tensor:
    passes = ops.compare(b, "greater", node.x, number(node.get("alpha", 1.0)))
    return ops.where(b, passes, node.x, number(0))


def _prelu(b: Builder, node: OnnxNode) -> Tensor:
    x, slopes = node.x, node.operand(1)
    if isinstance(slopes, Const):
        return ops.prelu(b, x, slopes)
    is_negative = ops.compare(b, "less", x, number(0))
    return ops.where(b, is_negative, ops.arithmetic(b, "multiply", x, slopes), x)


def _clip(b: Builder, node: OnnxNode) -> Tensor:
    if not any(isinstance(limit, Tensor) for limit in node.inputs[1:]):
        (low,), (high,) = node.numbers(1, "min", [None]), node.numbers(2, "max", [None])
        return ops.clip(b, node.x, low, high)
    y = node.x
    for kind, limit in zip(("maximum", "minimum"), node.inputs[1:]):
        y = ops.arithmetic(b, kind, y, converters.frozen(limit)) if limit else y
    return y


def _dropout(b: Builder, node: OnnxNode) -> Tensor:
    if node.numbers(2, default=[False]) == [True] and node.numbers(1) != [0]:
        warn("a Dropout has training_mode set; it is read as in inference, and drops nothing")
    return node.x


# Masks and types


def _where(b: Builder, node: OnnxNode) -> Operand:
    condition, *choices = node.operand(0), node.operand(1), node.operand(2)
    if isinstance(condition, Const) and condition.array.all() == condition.array.any():
        chosen = choices[not condition.array.any()]
        if chosen.shape == np.broadcast_shapes(condition.shape, *(x.shape for x in choices)):
            return chosen
    return ops.where(b, condition, *choices)


def _is_inf(b: Builder, node: OnnxNode) -> Tensor:
    positive, negative = node.get("detect_positive", 1), node.get("detect_negative", 1)
    return is_infinite(b, ops.clip(b, node.x, None if negative else 0, None if positive else 0))


def _cast(b: Builder, node: OnnxNode) -> Tensor:
    x, old, new = node.x, node.dtypes[0], node.dtype
    if np.can_cast(old, new):
        return x
    if new.kind == "b":
        return ops.compare(b, "not_equal", x, number(0))
    if new.kind != "f":
        return _wrapped(b, node, truncated(b, node, x) if old.kind == "f" else x)
    # Probabilities stay as they are, so that a cross-entropy can see the function that made them.
    function = b.drafts[x.source.layer].properties.get("activation")
    if new == np.float16 and function not in ("softmax", "sigmoid"):
        return ops.unary(b, x, "cast", tensor_dtype="FP16")
    return x


OPERATORS: dict[str, Converter[OnnxNode]] = {
    **{name: partial(_arithmetic, kind) for name, kind in ARITHMETIC.items()},
    "Mean": _mean,
    "Pow": _pow,
    **converters.common("Abs", "Cos", "Erf", "Exp", "Log", "Sin", "Sqrt", "Tan", "Reciprocal"),
    **{name: converters.apply(ops.unary, name.lower()) for name in ("Sign", "Expm1")},
    "Log1p": _log1p,
    "Round": _rounding("nearest"),
    "Floor": _rounding("floor"),
    "Ceil": _rounding("ceil"),
    **converters.common("Relu", "Sigmoid", "Tanh", "Softplus", "HardSwish", "Mish"),
    "Gelu": lambda b, node: ops.gelu(b, node.x, node.get("approximate") == "tanh"),
    "LeakyRelu": lambda b, node: ops.leaky_relu(b, node.x, node.get("alpha", 0.01)),
    "Elu": lambda b, node: ops.elu(b, node.x, node.get("alpha", 1.0)),
    "Selu": _selu,
    "Swish": _swish,
    "Softsign": _softsign,
    "HardSigmoid": _hard_sigmoid,
    "ThresholdedRelu": _thresholded_relu,
    "PRelu": _prelu,
    "Clip": _clip,
    "Dropout": _dropout,
    **converters.common("Identity", Neg="negative", **RELATIONS),
    "Not": converters.apply(ops.rescale, -1, 1),
    "IsNaN": lambda b, node: ops.compare(b, "not_equal", node.x, node.x),
    "IsInf": _is_inf,
    "Where": _where,
    "Cast": _cast,
    "CastLike": _cast,
}
