"""Sums, means and extremes over some axes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from nntrain.graph import Value
from nntrain.layers.axes import axes_of
from nntrain.layers.base import Layer, layers
from nntrain.layers.masks import masked_reduce
from nntrain.layers.scope import Scope


@dataclass(frozen=True, kw_only=True)
class Reduction(Layer):
    method: ClassVar[str]

    axis: tuple[int, ...]
    """The axes to reduce."""
    keep_dims: bool = True
    """Leaves those axes in place, with size 1."""

    def mixes(self, x: Value) -> Collection[int]:
        return axes_of(x, self.axis) if self.keep_dims else range(1, x.ndim)

    def lower(self, scope: Scope, x: Value) -> Value:
        axes = axes_of(x, self.axis)
        y = masked_reduce(x, scope.mask(x), self.method, axes)
        kept = (size for axis, size in enumerate(y.shape) if self.keep_dims or axis not in axes)
        return y.reshape(*kept)


@layers.register("reduce_sum")
@dataclass(frozen=True, kw_only=True)
class ReduceSum(Reduction):
    """The sum over some axes."""

    method = "sum"


@layers.register("reduce_mean")
@dataclass(frozen=True, kw_only=True)
class ReduceMean(Reduction):
    """The mean over some axes."""

    method = "mean"


@layers.register("reduce_max")
@dataclass(frozen=True, kw_only=True)
class ReduceMax(Reduction):
    """The maximum over some axes. Ties share the gradient."""

    method = "max"


@layers.register("reduce_min")
@dataclass(frozen=True, kw_only=True)
class ReduceMin(Reduction):
    """The minimum over some axes. Ties share the gradient."""

    method = "min"
