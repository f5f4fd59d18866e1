"""Losses. Each takes a label of its input's shape, and hands on the model's prediction."""

from dataclasses import dataclass

from nntrain.graph import BATCH, Value, sample_count
from nntrain.layers.base import Layer, layers
from nntrain.layers.scope import Scope
from nntrain.ops.activation import sigmoid, softplus
from nntrain.ops.loss import slope_only, softmax_cross_entropy


@dataclass(frozen=True, kw_only=True)
class Loss(Layer):
    """A layer that asks its scope for a label, and adds a loss to it."""


@layers.register("mse")
@dataclass(frozen=True, kw_only=True)
class MeanSquaredError(Loss):
    """The mean of the squared errors, over all elements."""

    def lower(self, scope: Scope, x: Value) -> Value:
        scope.add_loss(((x - scope.label(x.shape)) ** 2).mean(range(1, x.ndim)))
        return x


@layers.register("cross_sigmoid")
@dataclass(frozen=True, kw_only=True)
class CrossSigmoid(Loss):
    """Binary cross-entropy of logits, averaged over all elements. It outputs probabilities."""

    def lower(self, scope: Scope, x: Value) -> Value:
        label = scope.label(x.shape, categorical=True)
        scope.add_loss((softplus(x) - x * label).mean(range(1, x.ndim)))
        return sigmoid(x)


@layers.register("cross_softmax")
@dataclass(frozen=True, kw_only=True)
class CrossSoftmax(Loss):
    """Cross-entropy of logits along the width, summed over rows. It outputs probabilities."""

    def lower(self, scope: Scope, x: Value) -> Value:
        probabilities, rows = softmax_cross_entropy(x, scope.label(x.shape, categorical=True))
        scope.add_loss(rows)
        return probabilities


@layers.register("cross_logits")
@dataclass(frozen=True, kw_only=True)
class CrossLogits(Loss):
    """`cross_softmax`, or `cross_sigmoid` for a width of 1, but it outputs the logits."""

    def lower(self, scope: Scope, x: Value) -> Value:
        (CrossSigmoid if x.shape[-1] == 1 else CrossSoftmax)().lower(scope, x)
        return x


@layers.register("constant_derivative")
@dataclass(frozen=True, kw_only=True)
class ConstantDerivative(Loss):
    """Reports a loss of 1 and sends back a gradient of ones, for testing."""

    def lower(self, scope: Scope, x: Value) -> Value:
        scope.label(x.shape)
        # The batch's loss is a mean, which the count undoes.
        total = x.reshape(BATCH, x.spec.size).sum(1) * sample_count(x.dtype)
        scope.add_loss(slope_only(total) + 1)
        return x
