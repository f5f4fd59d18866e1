"""Rounding that the gradient passes straight through."""

import numpy as np

from nntrain.graph import Op, Spec, Value


def to_half(x: Value) -> Value:
    """The nearest float16 values, in the type of `x`."""
    return ToHalf()(x)


class ToHalf(Op):
    def results(self, x: Spec) -> Spec:
        return x.like()

    def decompose(self, x: Value) -> Value:
        return x.astype(np.float16).astype(x.dtype)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy,)
