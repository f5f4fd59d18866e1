"""Standardizing within each sample: the core of layer, RMS and group normalization."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from nntrain.graph import BATCH, Op, Spec, Value


def standardize(x: Value, axes: Collection[int], epsilon: float, centred: bool = True) -> Value:
    """`x` less its mean over `axes` (if `centred`), over the root of its mean square + epsilon."""
    order = sorted(x.spec.order, key=axes.__contains__)
    width = math.prod(x.shape[axis] for axis in axes)
    rows = x.transpose(*order).contiguous()
    y = Standardize(epsilon, centred)(rows.reshape(BATCH, x.spec.size // width, width))
    return y.reshape(*rows.shape).transpose(*map(order.index, range(x.ndim)))


@dataclass(frozen=True)
class Standardize(Op):
    """Along the last axis. It also gives each row's factor, which the gradient needs."""

    epsilon: float
    centred: bool

    def results(self, x: Spec) -> tuple[Spec, Spec]:
        return x.like(), x.reduced(-1)

    def decompose(self, x: Value) -> tuple[Value, Value]:
        x = x - x.mean(-1, keepdims=True) if self.centred else x
        factor = 1 / ((x**2).mean(-1, keepdims=True) + self.epsilon) ** 0.5
        return x * factor, factor

    def grad(self, dy: tuple[Value, None], y: tuple[Value, Value], x: Value) -> tuple[Value]:
        return (StandardizeGradient(self.centred)(dy[0].contiguous(), *y),)


@dataclass(frozen=True)
class StandardizeGradient(Op):
    centred: bool

    def results(self, dy: Spec, y: Spec, factor: Spec) -> Spec:
        return y.like()

    def decompose(self, dy: Value, y: Value, factor: Value) -> Value:
        dx = dy - y * (dy * y).mean(-1, keepdims=True)
        return (dx - dy.mean(-1, keepdims=True) if self.centred else dx) * factor
