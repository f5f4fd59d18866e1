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


class FakeQuantize(Op):
    """The nearest multiple of `scale`, from `low` to `high` times it, still as a float.

    The gradient passes where nothing was clipped. The scale and the limits get none.
    """

    def results(self, x: Spec, *_: Spec) -> Spec:
        return x.like()

    def decompose(self, x: Value, scale: Value, low: Value, high: Value) -> Value:
        return (x / scale).map(np.rint).map(np.maximum, low).map(np.minimum, high) * scale

    def grad(
        self, dy: Value, y: Value, x: Value, scale: Value, low: Value, high: Value
    ) -> tuple[Value | None, ...]:
        inside = (x >= (low - 0.5) * scale).map(np.logical_and, x <= (high + 0.5) * scale)
        return dy * inside, None, None, None
