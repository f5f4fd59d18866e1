"""The less common losses. They have their own module so that most models need not import them."""

from dataclasses import dataclass

import numpy as np

from nntrain.config import Positive
from nntrain.graph import BATCH, Value, sample_count
from nntrain.layers.base import layers, register_variant
from nntrain.layers.losses import (
    CrossEntropy,
    Loss,
    Regression,
    add_weighted_loss,
    at_least_2d,
    mask_classes,
)
from nntrain.layers.scope import Scope
from nntrain.ops.activation import clip
from nntrain.ops.loss import gradient_only, softmax_cross_entropy


@layers.register("mae")
@dataclass(frozen=True, kw_only=True)
class MeanAbsoluteError(Regression):
    """The mean of the absolute errors, over all elements."""

    def cost(self, error: Value) -> Value:
        return abs(error)


@layers.register("huber")
@dataclass(frozen=True, kw_only=True)
class Huber(Regression):
    """Half the squared error while that is small, then linear; the mean over all elements."""

    delta: Positive = 1.0
    """The error at which it turns linear."""

    def cost(self, error: Value) -> Value:
        clipped = clip(error, -self.delta, self.delta)
        return clipped * (error - clipped * 0.5)


@layers.register("cross_logits")
@dataclass(frozen=True, kw_only=True)
class CrossLogits(CrossEntropy):
    """`cross_softmax`, or `cross_sigmoid` for a width of 1, but it outputs the logits."""

    gives_logits = True

    def lower(self, scope: Scope, x: Value, weights: Value | None = None) -> Value:
        x = at_least_2d(x)
        return (self.binary if x.shape[-1] == 1 else self.categorical)(scope, x, weights)


@layers.register("kld")
@dataclass(frozen=True, kw_only=True)
class KullbackLeibler(Loss):
    """The label's KL divergence from the softmax of logits, which it outputs; summed over rows."""

    def lower(self, scope: Scope, x: Value, weights: Value | None = None) -> Value:
        x = at_least_2d(x)
        x, label = mask_classes(scope, x, scope.label(x.shape, categorical=True))
        probabilities, rows = softmax_cross_entropy(x, label)
        logs = clip(label, float(np.finfo(x.dtype).tiny)).map(np.log)
        add_weighted_loss(scope, x, rows + (label * logs).sum(-1, keepdims=True), weights, "sum")
        return x if self.gives_logits else probabilities


for kind in ("cross_sigmoid", "kld"):
    doc = f"`{kind}`, but it outputs the logits."
    register_variant(f"{kind}_logits", layers[kind], doc=doc, gives_logits=True)


@layers.register("constant_derivative")
@dataclass(frozen=True, kw_only=True)
class ConstantDerivative(Loss):
    """Reports a loss of 1 and sends back a gradient of ones, for testing."""

    def lower(self, scope: Scope, x: Value) -> Value:
        x = at_least_2d(x)
        scope.label(x.shape)
        # The batch's loss is a mean over samples, so multiply by their count to get ones.
        total = x.reshape(BATCH, x.spec.size).sum(1) * sample_count(x.dtype)
        scope.add_loss(gradient_only(total) + 1)
        return x
