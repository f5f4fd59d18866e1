"""The functions that `activation = ...` names."""

import enum
import math
from collections.abc import Callable
from typing import Self

import numpy as np

from nntrain.graph import Value
from nntrain.ops.activation import clip, erf, relu, sigmoid, softmax, softplus


def leaky_relu(x: Value, alpha: float = 0.01) -> Value:
    return (x * alpha).map(np.maximum if alpha <= 1 else np.minimum, x)


def log_softmax(x: Value, axis: int = -1) -> Value:
    shifted = x - x.max(axis, keepdims=True)
    powers = shifted.map(np.exp)
    # The largest power is 1. Summing without it keeps the digits of a nearly certain class.
    ones = powers.map(np.floor)
    excess = (powers - ones).sum(axis, keepdims=True) + (ones.sum(axis, keepdims=True) - 1)
    return shifted - excess.map(np.log1p)


def elu(x: Value, alpha: float = 1) -> Value:
    positive = relu(x)
    return positive + (x - positive).map(np.expm1) * alpha


def _hard_sigmoid(x: Value) -> Value:
    return clip(x * (1 / 6) + 0.5, 0, 1)


def _tanh_gelu(x: Value) -> Value:
    # (1 + tanh u) / 2 is the sigmoid of 2u.
    root = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid((x**2 * (0.044715 * root) + root) * x)


class Activation(enum.StrEnum):
    _formula: Callable[[Value], Value]

    def __new__(cls, name: str, formula: Callable[[Value], Value]) -> Self:
        """Each member is defined by its name in a file, and its formula."""
        member = str.__new__(cls, name)
        member._value_, member._formula = name, formula
        return member

    NONE = "none", lambda x: x
    RELU = "relu", relu
    RELU6 = "relu6", lambda x: clip(x, 0, 6)
    LEAKY_RELU = "leaky_relu", leaky_relu
    ELU = "elu", elu
    SELU = "selu", lambda x: elu(x, 1.6732632423543772) * 1.0507009873554805
    SIGMOID = "sigmoid", sigmoid
    HARD_SIGMOID = "hard_sigmoid", _hard_sigmoid
    TANH = "tanh", lambda x: x.map(np.tanh)
    SOFTMAX = "softmax", softmax
    LOG_SOFTMAX = "log_softmax", log_softmax
    SOFTPLUS = "softplus", softplus
    SWISH = "swish", lambda x: x * sigmoid(x)
    HARD_SWISH = "hard_swish", lambda x: x * _hard_sigmoid(x)
    MISH = "mish", lambda x: x * softplus(x).map(np.tanh)
    GELU = "gelu", lambda x: x * (erf(x * math.sqrt(0.5)) * 0.5 + 0.5)
    TANH_GELU = "tanh_gelu", _tanh_gelu
    SIGMOID_GELU = "sigmoid_gelu", lambda x: x * sigmoid(x * 1.702)

    @property
    def is_softmax(self) -> bool:
        return self in (Activation.SOFTMAX, Activation.LOG_SOFTMAX)

    def __call__(self, x: Value) -> Value:
        return self._formula(x)
