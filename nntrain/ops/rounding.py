"""Rounding that the gradient passes straight through."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.graph import Array, Call, Op, Spec, Value


def to_half(x: Value) -> Value:
    """The nearest float16 values, in the type of `x`."""
    return ToHalf()(x)


class ToHalf(Op):
    in_place = True

    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like(), "half": x.like(dtype=np.float16)}

    def calls(self, x: Array, *, out: Array, half: Array) -> Iterator[Call]:
        yield partial(np.copyto, half, x)
        yield partial(np.copyto, out, half)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy,)
