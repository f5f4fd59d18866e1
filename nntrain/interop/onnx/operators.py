"""The layers for each ONNX operator."""

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError, ops
from nntrain.interop.onnx import windows
from nntrain.interop.onnx.call import Call, Value
from nntrain.interop.onnx.file import DTYPES
from nntrain.interop.onnx.folding import MOST_VALUES, places
from nntrain.interop.onnx.patterns import is_usual_hard_sigmoid
from nntrain.interop.onnx.recurrent import recurrent

Operator = Callable[[Builder, Call], Value | Sequence[Value]]

_ZERO = Const(np.zeros((), np.float32))


def _gemm(b: Builder, call: Call) -> Tensor:
    x = call.x.transpose(1, 0) if call.get("transA") else call.x
    w = call.const(1).transpose(1, 0) if call.get("transB") else call.const(1)
    w, added = _times(w, call.get("alpha", 1.0)), call.given(2)
    if added is None or not (beta := call.get("beta", 1.0)):
        return ops.dense(b, x, w)
    if isinstance(added, Const) and added.shape in ((w.shape[1],), (1, w.shape[1])):
        return ops.dense(b, x, w, _times(added, beta))
    added = _times(added, beta) if isinstance(added, Const) else ops.rescale(b, added, beta)
    return ops.arithmetic(b, "add", ops.dense(b, x, w), added)


def _times(const: Const, factor: float) -> Const:
    return const if factor == 1 else const.viewed(const.array * factor, lambda x: x / factor)


def _batch_norm(b: Builder, call: Call) -> Tensor:
    gamma, beta, mean, variance = map(call.const, range(1, 5))
    keys = {"epsilon": call.get("epsilon", 1e-5), "momentum": call.get("momentum", 0.9)}
    return ops.batch_norm(b, call.x, mean, variance, gamma, beta, **keys)


def _layer_norm(b: Builder, call: Call) -> Tensor:
    axes = range(call.x.ndim)[call.get("axis", -1) :]
    epsilon = call.get("epsilon", 1e-5)
    return ops.layer_norm(b, call.x, call.const(1), call.optional(2), axes=axes, epsilon=epsilon)


def _instance_norm(b: Builder, call: Call) -> Tensor:
    x = call.x.unsqueeze(*range(2, 6 - call.x.ndim))
    weights = {"gamma": call.const(1), "beta": call.const(2)}
    x, epsilon = ops.plain(b, x), np.float32(call.get("epsilon", 1e-5))
    y = b.layer("group_normalization", [x], weights, groups=x.shape[1], epsilon=epsilon)
    return ops.reshape(b, y, call.x.shape)


def _softmax(log: bool, b: Builder, call: Call) -> Tensor:
    x, axis = call.x, call.get("axis", -1 if call.opset >= 13 else 1)
    if call.opset >= 13 or math.prod(x.shape[axis:]) == x.shape[axis]:
        return ops.softmax(b, x, axis, log)
    # Older operator sets take all axes from this one on.
    return ops.reshape(
        b, ops.softmax(b, ops.reshape(b, x, (*x.shape[:axis], -1)), -1, log), x.shape
    )


def _hard_sigmoid(b: Builder, call: Call) -> Tensor:
    if is_usual_hard_sigmoid(call.node.attributes):
        return ops.activation(b, call.x, "hard_sigmoid")
    return ops.clip(b, ops.rescale(b, call.x, call.get("alpha", 0.2), call.get("beta", 0.5)), 0, 1)


def _selu(b: Builder, call: Call) -> Tensor:
    y = ops.elu(b, call.x, call.get("alpha", 1.6732632423543772))
    return ops.rescale(b, y, call.get("gamma", 1.0507009873554805))


def _swish(b: Builder, call: Call) -> Tensor:
    if call.get("alpha", 1) != 1:
        raise UnsupportedError("a slope other than 1")
    return ops.activation(b, call.x, "swish")


def _clip(b: Builder, call: Call) -> Tensor:
    (low,), (high,) = call.numbers(1, "min", [None]), call.numbers(2, "max", [None])
    return ops.clip(b, call.x, low, high)


def _arithmetic(kind: str, b: Builder, call: Call) -> Value:
    if kind == "divide" and call.is_whole:
        raise UnsupportedError("division of whole numbers")
    first, *others = (call[index] for index in range(len(call.values)))
    operands = (
        sorted([first, *others], key=lambda x: isinstance(x, Const))
        if others[1:]
        else [first, *others]
    )
    return functools.reduce(lambda x, y: ops.arithmetic(b, kind, x, y), operands)


def _where(b: Builder, call: Call) -> Value:
    condition, *choices = call[0], call[1], call[2]
    if isinstance(condition, Const) and condition.array.all() == condition.array.any():
        chosen = choices[not condition.array.any()]
        if chosen.shape == np.broadcast_shapes(condition.shape, *(x.shape for x in choices)):
            return chosen
    # Attention hides cells behind minus infinity, and then guards against the NaN of a row that
    # is all hidden. The least finite number hides them as well, and makes no NaN.
    finite = [Const(np.nan_to_num(x.array)) if isinstance(x, Const) else x for x in choices]
    return ops.where(b, condition, *finite)


def _cast(b: Builder, call: Call) -> Tensor:
    kind = np.dtype(DTYPES[call.get("to")]).kind
    if kind == "b":
        return ops.compare(b, "not_equal", call.x, _ZERO)
    return call.x


def _reduce(kind: str, b: Builder, call: Call) -> Tensor:
    axes = call.numbers(1, "axes") or (
        [] if call.get("noop_with_empty_axes") else range(call.x.ndim)
    )
    keepdims = bool(call.get("keepdims", 1))
    if kind != "l2":
        return ops.reduce(b, call.x, kind, axes, keepdims)
    return ops.unary(b, ops.reduce(b, ops.power(b, call.x, 2), "sum", axes, keepdims), "sqrt")


def _global_pool(kind: str, b: Builder, call: Call) -> Tensor:
    return ops.reduce(b, call.x, kind, range(2, call.x.ndim), True)


def _running_sum(b: Builder, call: Call) -> Tensor:
    """RoBERTa counts its positions so."""
    x, (axis,) = call.x, call.x.counted(call.numbers(1))
    if (
        axis != x.ndim - 1
        or call.get("exclusive")
        or call.get("reverse")
        or x.shape[-1] ** 2 > MOST_VALUES
    ):
        raise UnsupportedError("a running sum other than a short, plain one along the last axis")
    return ops.dense(b, x, Const(np.tri(x.shape[-1], dtype=np.float32).T))


def _flatten(b: Builder, call: Call) -> Tensor:
    return ops.reshape(b, call.x, (math.prod(call.x.shape[: call.get("axis", 1)]), -1))


def _expand(b: Builder, call: Call) -> Tensor:
    shape = np.broadcast_shapes(call.x.shape, tuple(call.numbers(1)))
    x = call.x.unsqueeze(*range(len(shape) - call.x.ndim))
    stretched = [1 if old == new else new for old, new in zip(x.shape, shape)]
    return ops.arithmetic(b, "add", x, Const(np.broadcast_to(_ZERO.array, stretched)))


def _gather(b: Builder, call: Call) -> Tensor:
    data, indices, axis = call[0], call[1], call.get("axis", 0)
    if isinstance(indices, Const):
        if call.x.counted([axis]) == (call.x.batch_axis,):
            return _select(b, call)
        return ops.take(b, call.x, indices.array, axis)
    if isinstance(data, Tensor) or data.ndim != 2 or axis not in (0, -2):
        raise UnsupportedError("computed indices into anything but the rows of a table")
    return ops.embedding(b, indices, data)


def _select(b: Builder, call: Call) -> Tensor:
    """Constant indices that count the samples too, as `mask[samples, positions]` does."""
    rows, taken = ops.reshape(b, call.x, (b.batch, -1)), places(call)
    own = taken.reshape(b.batch, -1) - np.arange(b.batch)[:, None] * rows.shape[1]
    if (own != own[0]).any():
        raise UnsupportedError("an operation across the samples of a batch")
    return ops.reshape(b, ops.take(b, rows, own[0], 1), taken.shape)


def _gather_elements(b: Builder, call: Call) -> Value:
    if isinstance(data := call[0], Tensor):
        return _select(b, call)
    if data.array.min() != data.array.max():
        raise UnsupportedError("computed indices into anything but the rows of a table")
    # RoBERTa looks each position's token type up in a list of zeros.
    return Const(np.broadcast_to(data.array.max(), call[1].shape))


def _slice(b: Builder, call: Call) -> Tensor:
    x = call.x
    for axis, taken in call.slices():
        x = ops.slice(b, x, axis, taken.start, taken.stop, taken.step)
    return x


def _split(b: Builder, call: Call) -> list[Tensor]:
    return [ops.slice(b, call.x, call.get("axis", 0), x.start, x.stop) for x in call.pieces()]


def _pad(b: Builder, call: Call) -> Tensor:
    x, pads, mode = call.x, call.numbers(1, "pads"), call.get("mode", "constant")
    if mode == "wrap":
        raise UnsupportedError("padding that wraps around")
    axes, widths = x.counted(call.numbers(3, default=range(x.ndim))), [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        x = ops.slice(b, x, axis, max(-before, 0), min(after, 0) or None)
        widths[axis] = max(before, 0), max(after, 0)
    return ops.pad(b, x, widths, mode, *call.numbers(2, "value", [0]))


def _depth_to_space(b: Builder, call: Call) -> Tensor:
    outermost = call.get("mode", "DCR") != "DCR"
    return ops.depth_to_space(b, call.x, call.get("blocksize"), channels_outermost=outermost)


def _with(function: Callable[..., Tensor], *arguments: object) -> Operator:
    return lambda b, call: function(b, call.x, *arguments)


def _compare(relation: str, b: Builder, call: Call) -> Tensor:
    return ops.compare(b, relation, call[0], call[1])


_ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "softplus"}
_ACTIVATIONS |= {"HardSwish": "hard_swish", "Mish": "mish"}
_UNARY = {name: name.lower() for name in ("Abs", "Cos", "Erf", "Exp", "Log", "Sin", "Sqrt", "Tan")}
ARITHMETIC = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Sum": "add"}
ARITHMETIC |= {"Max": "maximum", "Min": "minimum", "And": "multiply", "Or": "maximum"}
RELATIONS = {"Equal": "equal", "Less": "less", "Greater": "greater", "Xor": "not_equal"}
RELATIONS |= {"LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal"}

OPERATORS: dict[str, Operator] = {
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "MaxPool": partial(windows.pool, "max"),
    "AveragePool": partial(windows.pool, "average"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "Resize": windows.resize,
    "Upsample": windows.resize,
    "Gemm": _gemm,
    "MatMul": lambda b, call: ops.matmul(b, call[0], call[1]),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), recurrent),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _instance_norm,
    **{name: _with(ops.activation, kind) for name, kind in _ACTIVATIONS.items()},
    "Gelu": lambda b, c: ops.activation(
        b, c.x, "tanh_gelu" if c.get("approximate") == "tanh" else "gelu"
    ),
    "LeakyRelu": lambda b, call: ops.leaky_relu(b, call.x, call.get("alpha", 0.01)),
    "Elu": lambda b, call: ops.elu(b, call.x, call.get("alpha", 1.0)),
    "PRelu": lambda b, call: ops.prelu(b, call.x, call.const(1)),
    "Selu": _selu,
    "Swish": _swish,
    "HardSigmoid": _hard_sigmoid,
    "Clip": _clip,
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    **{name: _with(ops.unary, kind) for name, kind in _UNARY.items()},
    **{name: partial(_arithmetic, kind) for name, kind in ARITHMETIC.items()},
    **{name: partial(_compare, relation) for name, relation in RELATIONS.items()},
    "Neg": _with(ops.unary, "negative"),
    "Not": _with(ops.rescale, -1, 1),
    "Reciprocal": _with(ops.power, -1),
    "Pow": lambda b, call: ops.power(b, call.x, call.array(1).item()),
    "IsNaN": lambda b, call: Const(np.broadcast_to(False, call.x.shape)),  # See `_where`.
    "Where": _where,
    "Cast": _cast,
    **{f"Reduce{x.title()}": partial(_reduce, x) for x in ("sum", "mean", "max", "min", "l2")},
    "CumSum": _running_sum,
    "Identity": lambda b, call: call.x,
    "Dropout": lambda b, call: call.x,
    "Flatten": _flatten,
    "Reshape": lambda b, call: ops.reshape(b, call.x, call.target_shape()),
    "Transpose": lambda b, call: call.x.transpose(*call.order()),
    "Squeeze": lambda b, call: call.x.squeeze(*call.numbers(1, "axes", ())),
    "Unsqueeze": lambda b, call: call.x.unsqueeze(*call.numbers(1, "axes")),
    "Expand": _expand,
    "Concat": lambda b, c: ops.concat(b, [c[n] for n in range(len(c.values))], c.get("axis")),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _select,
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
}
