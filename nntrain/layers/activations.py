"""The functions that `activation = ...` names."""

import enum
import math
from collections.abc import Callable

import numpy as np

from nntrain.graph import Value
from nntrain.ops.activation import clip, erf, relu, sigmoid, softmax, softplus


class Activation(enum.StrEnum):
    NONE = "none"
    RELU = "relu"
    RELU6 = "relu6"
    LEAKY_RELU = "leaky_relu"
    ELU = "elu"
    SELU = "selu"
    SIGMOID = "sigmoid"
    HARD_SIGMOID = "hard_sigmoid"
    TANH = "tanh"
    SOFTMAX = "softmax"
    LOG_SOFTMAX = "log_softmax"
    SOFTPLUS = "softplus"
    SWISH = "swish"
    HARD_SWISH = "hard_swish"
    MISH = "mish"
    GELU = "gelu"
    TANH_GELU = "tanh_gelu"
    SIGMOID_GELU = "sigmoid_gelu"

    @property
    def is_softmax(self) -> bool:
        return self in (Activation.SOFTMAX, Activation.LOG_SOFTMAX)

    def __call__(self, x: Value) -> Value:
        return _FORMULAS[self](x)


def leaky_relu(x: Value, alpha: float = 0.01) -> Value:
    return (x * alpha).map(np.maximum if alpha <= 1 else np.minimum, x)


def log_softmax(x: Value, axis: int = -1) -> Value:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - shifted.map(np.exp).sum(axis, keepdims=True).map(np.log)


def elu(x: Value, alpha: float = 1) -> Value:
    positive = relu(x)
    return positive + (x - positive).map(np.expm1) * alpha


def _hard_sigmoid(x: Value) -> Value:
    return clip(x * (1 / 6) + 0.5, 0, 1)


def _tanh_gelu(x: Value) -> Value:
    # (1 + tanh u) / 2 is the sigmoid of 2u.
    root = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid((x**2 * (0.044715 * root) + root) * x)


_FORMULAS: dict[Activation, Callable[[Value], Value]] = {
    Activation.NONE: lambda x: x,
    Activation.RELU: relu,
    Activation.RELU6: lambda x: clip(x, 0, 6),
    Activation.LEAKY_RELU: leaky_relu,
    Activation.ELU: elu,
    Activation.SELU: lambda x: elu(x, 1.6732632423543772) * 1.0507009873554805,
    Activation.SIGMOID: sigmoid,
    Activation.HARD_SIGMOID: _hard_sigmoid,
    Activation.TANH: lambda x: x.map(np.tanh),
    Activation.SOFTMAX: softmax,
    Activation.LOG_SOFTMAX: log_softmax,
    Activation.SOFTPLUS: softplus,
    Activation.SWISH: lambda x: x * sigmoid(x),
    Activation.HARD_SWISH: lambda x: x * _hard_sigmoid(x),
    Activation.MISH: lambda x: x * softplus(x).map(np.tanh),
    Activation.GELU: lambda x: x * (erf(x * math.sqrt(0.5)) * 0.5 + 0.5),
    Activation.TANH_GELU: _tanh_gelu,
    Activation.SIGMOID_GELU: lambda x: x * sigmoid(x * 1.702),
}
