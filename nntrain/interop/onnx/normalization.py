"""ONNX's normalizations, and its softmax."""

import math
from functools import partial

from nntrain.interop.importing import Builder, Const, Tensor, ops
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx.node import OnnxNode
from nntrain.interop.onnx.patterns import BATCH_MIN_MAX


def _batch_norm(b: Builder, node: OnnxNode) -> Tensor:
    gamma, beta, mean, variance = map(node.const, range(1, 5))
    keys = {"epsilon": node.get("epsilon", 1e-5), "momentum": node.get("momentum", 0.9)}
    return ops.batch_norm(b, node.x, mean, variance, gamma, beta, **keys)


def _trailing_axes(node: OnnxNode) -> range:
    return range(node.x.ndim)[node.get("axis", -1) :]


def _inverse_deviation(b: Builder, node: OnnxNode, centred: Tensor) -> Tensor:
    variance = ops.reduce(b, ops.power(b, centred, 2), "mean", _trailing_axes(node), True)
    return ops.power(b, ops.rescale(b, variance, 1, node.get("epsilon", 1e-5)), -0.5)


def _layer_norm(b: Builder, node: OnnxNode) -> list[Tensor]:
    """Return the result, and if the node has further outputs, the mean and 1 / deviation."""
    x, axes, epsilon = node.x, _trailing_axes(node), node.get("epsilon", 1e-5)
    weights = [each for each in node.inputs[1:] if each]
    if all(isinstance(each, Const) and each.shape == x.shape[axes[0] :] for each in weights):
        y = ops.layer_norm(b, x, node.const(1), node.optional_const(2), axes=axes, epsilon=epsilon)
    else:  # The scale or the shift is computed, or is broadcast.
        y = ops.layer_norm(b, x, axes=axes, epsilon=epsilon)
        for kind, each in zip(("multiply", "add"), weights):
            y = ops.arithmetic(b, kind, y, each)
    if not node.outputs[1:]:
        return [y]
    mean = ops.reduce(b, x, "mean", axes, True)
    return [y, mean, _inverse_deviation(b, node, ops.arithmetic(b, "subtract", x, mean))]


def _rms_norm(b: Builder, node: OnnxNode) -> Tensor:
    y = ops.arithmetic(b, "multiply", node.x, _inverse_deviation(b, node, node.x))
    return ops.arithmetic(b, "multiply", y, node.operand(1))


def _group_norm(b: Builder, node: OnnxNode) -> Tensor:
    """Instance normalization has a group for each channel."""
    x, gamma, beta = node.x, node.const(1), node.const(2)
    groups, epsilon = node.get("num_groups", x.shape[1]), node.get("epsilon", 1e-5)
    if gamma.shape != (groups,) or groups == x.shape[1]:
        return ops.group_norm(b, x, gamma, beta, groups=groups, epsilon=epsilon)
    # Before operator set 21, the channels of a group have the same scale and shift.
    grouped = ops.reshape(b, x, (x.shape[0], groups, -1))
    y = ops.group_norm(b, grouped, gamma, beta, groups=groups, epsilon=epsilon)
    return ops.reshape(b, y, x.shape)


def _softmax(log: bool, b: Builder, node: OnnxNode) -> Tensor:
    x, axis = node.x, node.get("axis", -1 if node.opset >= 13 else 1)
    if node.opset >= 13 or math.prod(x.shape[axis:]) == x.shape[axis]:
        return ops.softmax(b, x, axis, log)
    # Older operator sets take all axes from this one on.
    return ops.reshape(
        b, ops.softmax(b, ops.reshape(b, x, (*x.shape[:axis], -1)), -1, log), x.shape
    )


OPERATORS: dict[str, Converter[OnnxNode]] = {
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    BATCH_MIN_MAX: lambda b, node: ops.unary(b, node.x, "input", normalization=True),
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
}
