"""Losses whose gradient is simpler and steadier than that of their parts."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.graph import Array, Call, Op, Spec, Value
from nntrain.graph.kernels import fill, scalar, total
from nntrain.ops.activation import softmax

_FLOOR = 1e-20  # NNTrainer's, so the reported loss of a one-hot row is 46.05 at most.


def softmax_cross_entropy(logits: Value, target: Value) -> tuple[Value, Value]:
    """The probabilities over the last axis, and each row's loss."""
    probabilities = softmax(logits, flushed=True)
    return probabilities, CrossEntropy()(logits, probabilities, target)


class CrossEntropy(Op):
    """It reads the probabilities, and sends its gradient past them, straight to the logits."""

    def buffers(self, logits: Spec, p: Spec, target: Spec) -> dict[str, Spec]:
        return {"out": p.reduced(-1), "terms": p.like()}

    def calls(
        self, logits: Array, p: Array, target: Array, *, out: Array, terms: Array
    ) -> Iterator[Call]:
        yield partial(np.add, p, scalar(_FLOOR, p), terms)
        yield partial(np.log, terms, terms)
        yield partial(np.multiply, terms, target, terms)
        yield total(terms, [p.ndim - 1], out)
        yield partial(np.negative, out, out)

    def grad(
        self, dy: Value, y: Value, logits: Value, p: Value, target: Value
    ) -> tuple[Value, None, None]:
        return (p * target.sum(-1, keepdims=True) - target) * dy, None, None


def gradient_only(x: Value) -> Value:
    """Zeros that have the gradient of `x`."""
    return GradientOnly()(x)


class GradientOnly(Op):
    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like()}

    def calls(self, x: Array, *, out: Array) -> Iterator[Call]:
        yield fill(out)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy,)
