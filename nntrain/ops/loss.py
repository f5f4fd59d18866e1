"""Losses whose gradient is simpler and steadier than that of their parts."""

import numpy as np

from nntrain.graph import Op, Spec, Value
from nntrain.ops.activation import Elementwise, softmax

_FLOOR = 1e-20  # NNTrainer's, so the reported loss of a one-hot row is 46.05 at most.


def softmax_cross_entropy(logits: Value, target: Value) -> tuple[Value, Value]:
    """The probabilities over the last axis, and each row's loss."""
    probabilities = softmax(logits, flushed=True)
    return probabilities, CrossEntropy()(logits, probabilities, target)


class CrossEntropy(Op):
    """It reads the probabilities, and sends its gradient past them, straight to the logits."""

    def results(self, logits: Spec, p: Spec, target: Spec) -> Spec:
        return p.reduced(-1)

    def decompose(self, logits: Value, p: Value, target: Value) -> Value:
        return -((p + _FLOOR).map(np.log) * target).sum(-1, keepdims=True)

    def grad(
        self, dy: Value, y: Value, logits: Value, p: Value, target: Value
    ) -> tuple[Value, None, None]:
        return (p * target.sum(-1, keepdims=True) - target) * dy, None, None


def gradient_only(x: Value) -> Value:
    """Zeros that have the gradient of `x`."""
    return GradientOnly()(x)


class GradientOnly(Elementwise):
    def decompose(self, x: Value) -> Value:
        return x.full(0)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy,)
