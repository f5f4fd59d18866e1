"""The layers for each ONNX operator."""

import math
from functools import partial

import numpy as np

from nntrain.interop.importing import Builder, Const, Operand, Tensor, converters, folding, ops
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx import convolution, shapes
from nntrain.interop.onnx.file import DTYPES
from nntrain.interop.onnx.folding import source_indices
from nntrain.interop.onnx.node import OnnxNode
from nntrain.interop.onnx.patterns import is_usual_hard_sigmoid
from nntrain.interop.onnx.recurrent import recurrent

_ZERO = Const(np.zeros((), np.float32))


def _gemm(b: Builder, node: OnnxNode) -> Tensor:
    x = node.x.transpose(1, 0) if node.get("transA") else node.x
    w = node.const(1).transpose(1, 0) if node.get("transB") else node.const(1)
    w, beta = _scaled(w, node.get("alpha", 1.0)), node.get("beta", 1.0)
    if not (node.has_input(2) and beta):
        return ops.dense(b, x, w)
    added = node.operand(2)
    if isinstance(added, Const) and added.shape in ((w.shape[1],), (1, w.shape[1])):
        return ops.dense(b, x, w, _scaled(added, beta))
    added = _scaled(added, beta) if isinstance(added, Const) else ops.rescale(b, added, beta)
    return ops.arithmetic(b, "add", ops.dense(b, x, w), added)


def _scaled(const: Const, factor: float) -> Const:
    return const if factor == 1 else const.viewed(const.array * factor, lambda x: x / factor)


def _batch_norm(b: Builder, node: OnnxNode) -> Tensor:
    gamma, beta, mean, variance = map(node.const, range(1, 5))
    keys = {"epsilon": node.get("epsilon", 1e-5), "momentum": node.get("momentum", 0.9)}
    return ops.batch_norm(b, node.x, mean, variance, gamma, beta, **keys)


def _layer_norm(b: Builder, node: OnnxNode) -> Tensor:
    axes = range(node.x.ndim)[node.get("axis", -1) :]
    epsilon = node.get("epsilon", 1e-5)
    return ops.layer_norm(
        b, node.x, node.const(1), node.optional_const(2), axes=axes, epsilon=epsilon
    )


def _instance_norm(b: Builder, node: OnnxNode) -> Tensor:
    x = node.x.unsqueeze(*range(2, 6 - node.x.ndim))
    weights = {"gamma": node.const(1), "beta": node.const(2)}
    x, epsilon = ops.plain(b, x), np.float32(node.get("epsilon", 1e-5))
    y = b.layer("group_normalization", [x], weights, groups=x.shape[1], epsilon=epsilon)
    return ops.reshape(b, y, node.x.shape)


def _softmax(log: bool, b: Builder, node: OnnxNode) -> Tensor:
    x, axis = node.x, node.get("axis", -1 if node.opset >= 13 else 1)
    if node.opset >= 13 or math.prod(x.shape[axis:]) == x.shape[axis]:
        return ops.softmax(b, x, axis, log)
    # Older operator sets take all axes from this one on.
    return ops.reshape(
        b, ops.softmax(b, ops.reshape(b, x, (*x.shape[:axis], -1)), -1, log), x.shape
    )


def _hard_sigmoid(b: Builder, node: OnnxNode) -> Tensor:
    if is_usual_hard_sigmoid(vars(node.attrs)):
        return ops.activation(b, node.x, "hard_sigmoid")
    return ops.clip(b, ops.rescale(b, node.x, node.get("alpha", 0.2), node.get("beta", 0.5)), 0, 1)


def _selu(b: Builder, node: OnnxNode) -> Tensor:
    y = ops.elu(b, node.x, node.get("alpha", 1.6732632423543772))
    return ops.rescale(b, y, node.get("gamma", 1.0507009873554805))


def _swish(b: Builder, node: OnnxNode) -> Tensor:
    if node.get("alpha", 1) != 1:
        raise UnsupportedError("a slope other than 1")
    return ops.activation(b, node.x, "swish")


def _clip(b: Builder, node: OnnxNode) -> Tensor:
    (low,), (high,) = node.numbers(1, "min", [None]), node.numbers(2, "max", [None])
    return ops.clip(b, node.x, low, high)


def _arithmetic(kind: str, b: Builder, node: OnnxNode) -> Operand:
    if kind == "divide" and node.is_integer:
        raise UnsupportedError("division of whole numbers")
    operands = node.operands
    if len(operands) > 2:  # With the tensors first, no two weights are combined with each other.
        operands.sort(key=lambda x: isinstance(x, Const))
    return folding.arithmetic(b, kind, operands)


def _where(b: Builder, node: OnnxNode) -> Operand:
    condition, *choices = node.operand(0), node.operand(1), node.operand(2)
    if isinstance(condition, Const) and condition.array.all() == condition.array.any():
        chosen = choices[not condition.array.any()]
        if chosen.shape == np.broadcast_shapes(condition.shape, *(x.shape for x in choices)):
            return chosen
    # Attention hides cells behind minus infinity, and then guards against the NaN of a row that
    # is all hidden. The least finite number hides them as well, and makes no NaN.
    finite = [Const(np.nan_to_num(x.array)) if isinstance(x, Const) else x for x in choices]
    return ops.where(b, condition, *finite)


def _cast(b: Builder, node: OnnxNode) -> Tensor:
    kind = np.dtype(DTYPES[node.get("to")]).kind
    if kind == "b":
        return ops.compare(b, "not_equal", node.x, _ZERO)
    return node.x


def _reduce(kind: str, b: Builder, node: OnnxNode) -> Tensor:
    default = [] if node.get("noop_with_empty_axes") else range(node.x.ndim)
    axes = node.numbers(1, "axes") or default
    return ops.reduce(b, node.x, kind, axes, bool(node.get("keepdims", 1)))


def _global_pool(kind: str, b: Builder, node: OnnxNode) -> Tensor:
    return ops.reduce(b, node.x, kind, range(2, node.x.ndim), True)


def _cumsum(b: Builder, node: OnnxNode) -> Tensor:
    """Import CumSum, with which RoBERTa numbers positions, as a triangular matrix product."""
    x, (axis,) = node.x, node.x.normalize_axes(node.numbers(1))
    if (
        axis != x.ndim - 1
        or node.get("exclusive")
        or node.get("reverse")
        or x.shape[-1] ** 2 > folding.MAX_FOLDED_SIZE
    ):
        raise UnsupportedError("a running sum other than a short, plain one along the last axis")
    return ops.dense(b, x, Const(np.tri(x.shape[-1], dtype=np.float32).T))


def _expand(b: Builder, node: OnnxNode) -> Tensor:
    shape = np.broadcast_shapes(node.x.shape, tuple(node.numbers(1)))
    x = node.x.unsqueeze(*range(len(shape) - node.x.ndim))
    broadcast = [1 if old == new else new for old, new in zip(x.shape, shape)]
    return ops.arithmetic(b, "add", x, Const(np.broadcast_to(_ZERO.array, broadcast)))


def _gather(b: Builder, node: OnnxNode) -> Operand:
    data, indices, axis = node.operand(0), node.operand(1), node.get("axis", 0)
    if isinstance(indices, Const) and node.x.normalize_axes([axis]) == (node.x.batch_axis,):
        return _gather_per_sample(b, node)
    return folding.gather(b, data, indices, axis)


def _gather_per_sample(b: Builder, node: OnnxNode) -> Tensor:
    """Gather with constant indices that include the batch, as in `mask[samples, positions]`."""
    rows, taken = ops.reshape(b, node.x, (b.batch, -1)), source_indices(b, node)
    own = taken.reshape(b.batch, -1) - np.arange(b.batch)[:, None] * rows.shape[1]
    if (own != own[0]).any():
        raise UnsupportedError("an operation across the samples of a batch")
    return ops.reshape(b, ops.take(b, rows, own[0], 1), taken.shape)


def _gather_elements(b: Builder, node: OnnxNode) -> Operand:
    if isinstance(data := node.operand(0), Tensor):
        return _gather_per_sample(b, node)
    if data.array.min() != data.array.max():
        raise UnsupportedError("computed indices into anything but the rows of a table")
    # RoBERTa looks each position's token type up in a list of zeros.
    return Const(np.broadcast_to(data.array.max(), node.operand(1).shape))


def _pad(b: Builder, node: OnnxNode) -> Tensor:
    x, pads, mode = node.x, node.numbers(1, "pads"), node.get("mode", "constant")
    if mode == "wrap":
        raise UnsupportedError("padding that wraps around")
    axes, widths = x.normalize_axes(node.numbers(3, default=range(x.ndim))), [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        x = ops.slice(b, x, axis, max(-before, 0), min(after, 0) or None)
        widths[axis] = max(before, 0), max(after, 0)
    return ops.pad(b, x, widths, mode, *node.numbers(2, "value", [0]))


def _depth_to_space(b: Builder, node: OnnxNode) -> Tensor:
    outermost = node.get("mode", "DCR") != "DCR"
    return ops.depth_to_space(b, node.x, node.get("blocksize"), channels_outermost=outermost)


ARITHMETIC = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Sum": "add"}
ARITHMETIC |= {"Max": "maximum", "Min": "minimum", "And": "multiply", "Or": "maximum"}
RELATIONS = {"Equal": "equal", "Less": "less", "Greater": "greater", "Xor": "not_equal"}
RELATIONS |= {"LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal"}

OPERATORS: dict[str, Converter[OnnxNode]] = {
    "Conv": convolution.conv,
    "ConvTranspose": convolution.conv_transpose,
    "MaxPool": partial(convolution.pool, "max"),
    "AveragePool": partial(convolution.pool, "average"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "Resize": convolution.resize,
    "Upsample": convolution.resize,
    "Gemm": _gemm,
    "MatMul": lambda b, node: ops.matmul(b, node.operand(0), node.operand(1)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), recurrent),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _instance_norm,
    "Gelu": lambda b, node: ops.gelu(b, node.x, node.get("approximate") == "tanh"),
    "LeakyRelu": lambda b, node: ops.leaky_relu(b, node.x, node.get("alpha", 0.01)),
    "Elu": lambda b, node: ops.elu(b, node.x, node.get("alpha", 1.0)),
    "PRelu": lambda b, node: ops.prelu(b, node.x, node.const(1)),
    "Selu": _selu,
    "Swish": _swish,
    "HardSigmoid": _hard_sigmoid,
    "Clip": _clip,
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    **{name: partial(_arithmetic, kind) for name, kind in ARITHMETIC.items()},
    "Not": converters.apply(ops.rescale, -1, 1),
    "Pow": lambda b, node: ops.power(b, node.x, node.array(1).item()),
    "IsNaN": lambda b, node: Const(np.broadcast_to(False, node.x.shape)),  # See `_where`.
    "Where": _where,
    "Cast": _cast,
    **{f"Reduce{x.title()}": partial(_reduce, x) for x in ("sum", "mean", "max", "min", "l2")},
    "CumSum": _cumsum,
    **shapes.OPERATORS,
    **converters.common("Relu", "Sigmoid", "Tanh", "Softplus", "HardSwish", "Mish"),
    **converters.common("Abs", "Cos", "Erf", "Exp", "Log", "Sin", "Sqrt", "Tan", "Reciprocal"),
    **converters.common("Identity", Dropout="identity", Neg="negative", **RELATIONS),
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_per_sample,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
}
