"""Element-wise arithmetic, matrix products and reductions."""

import math
import operator
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nntrain.config import PropertyError
from nntrain.graph import BATCH, ShapeError, Value
from nntrain.layers.axes import aligned, axes_of, fold, without_batch_broadcast
from nntrain.layers.base import Layer, Pointwise, TensorType, layers, register_variant
from nntrain.layers.masks import masked_reduce
from nntrain.layers.scope import Scope
from nntrain.ops.activation import clip, erf
from nntrain.ops.indexing import select
from nntrain.ops.rounding import to_half


@dataclass(frozen=True, kw_only=True)
class InPlace(Pointwise):
    """A layer that accepts NNTrainer's `inplace` key."""

    inplace: bool = False
    """Ignored: the memory plan works in place wherever it can."""


class Unary(Pointwise):
    function: ClassVar[np.ufunc]

    def lower(self, scope: Scope, x: Value) -> Value:
        return x.map(self.function)


@dataclass(frozen=True, kw_only=True)
class Binary(InPlace):
    function: ClassVar[np.ufunc]

    inplace_direction: Literal["none", "left", "right"] = "none"
    """Ignored: the memory plan picks the input to overwrite."""

    def lower(self, scope: Scope, a: Value, b: Value) -> Value:
        return fold(self.function, a, b)


class Variadic(Pointwise):
    function: ClassVar[np.ufunc]

    def lower(self, scope: Scope, first: Value, second: Value, *others: Value) -> Value:
        return fold(self.function, first, second, *others)


def _register_ufuncs(*bases: type[Layer], **docs: str) -> None:
    """Register a layer for each keyword, which is also the name of its NumPy function."""
    for kind, doc in docs.items():
        register_variant(kind, *bases, doc=doc, function=getattr(np, kind))


_register_ufuncs(
    Variadic,
    Binary,
    add="The sum of two or more inputs, which are broadcast against each other.",
    multiply="The element-wise product of two or more inputs, broadcast as in `add`.",
)
_register_ufuncs(
    Variadic,
    maximum="The element-wise maximum of two or more inputs, broadcast as in `add`.",
    minimum="The element-wise minimum of two or more inputs, broadcast as in `add`.",
)
_register_ufuncs(
    Binary,
    subtract="The first input minus the second, broadcast as in `add`.",
    divide="The first input divided by the second, broadcast as in `add`.",
)
_register_ufuncs(
    Unary,
    abs="The absolute value of each element.",
    exp="The exponential of each element.",
    log="The natural logarithm of each element.",
    expm1="exp(x) - 1, which keeps its precision near 0.",
    log1p="ln(1 + x), which keeps its precision near 0.",
    sign="-1, 0 or 1, by the sign of each element. Its gradient is 0.",
)
_register_ufuncs(
    Unary,
    InPlace,
    negative="The negative of each element.",
    sqrt="The square root of each element.",
    sin="The sine of each element, in radians.",
    cos="The cosine of each element, in radians.",
    tan="The tangent of each element, in radians.",
)


@layers.register("round")
@dataclass(frozen=True, kw_only=True)
class Round(Pointwise):
    """Rounds each element to a whole number. Its gradient is 0."""

    mode: Literal["nearest", "floor", "ceil", "trunc"] = "nearest"
    """The direction: `nearest` takes halves to the even number, and `trunc` goes toward 0."""

    def lower(self, scope: Scope, x: Value) -> Value:
        return x.map(np.rint if self.mode == "nearest" else getattr(np, self.mode))


@layers.register("compare")
@dataclass(frozen=True, kw_only=True)
class Compare(Pointwise):
    """Compares two inputs, broadcast as in `add`, and gives 1 for true and 0 for false."""

    relation: Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    """The comparison of the first input with the second."""

    def lower(self, scope: Scope, a: Value, b: Value) -> Value:
        return fold(getattr(np, self.relation), a, b).astype(a.dtype)


@layers.register("where")
@dataclass(frozen=True, kw_only=True)
class Where(Pointwise):
    """The second input where the first is not 0, else the third; broadcast as in `add`."""

    def lower(self, scope: Scope, condition: Value, a: Value, b: Value) -> Value:
        condition, a, b = aligned(condition, a, b)
        return select(condition.map(np.not_equal, 0), a, b)


@layers.register("erf")
@dataclass(frozen=True, kw_only=True)
class ErrorFunction(Pointwise):
    """Gauss's error function of each element."""

    def lower(self, scope: Scope, x: Value) -> Value:
        return erf(x)


@layers.register("pow")
@dataclass(frozen=True, kw_only=True)
class Power(InPlace):
    """Each element to a fixed power, or to that of a second input, broadcast as in `add`."""

    exponent: float = 1.0
    """The fixed power."""

    def lower(self, scope: Scope, x: Value, exponents: Value | None = None) -> Value:
        if exponents is not None:
            if self.exponent != 1:
                raise PropertyError("exponent", "pow takes either exponent or a second input")
            return fold(np.power, x, exponents)
        # NumPy's general power is slow, most of all on negative numbers.
        return x**2 * x if self.exponent == 3 else x**self.exponent


@layers.register("clip")
@dataclass(frozen=True, kw_only=True)
class Clip(Pointwise):
    """Clips each element to lie between two limits."""

    min: float | None = None
    """The lower limit, if any."""
    max: float | None = None
    """The upper limit, if any."""

    def __post_init__(self) -> None:
        if operator.gt(*self.limits):
            raise PropertyError("min", "min must not exceed max")

    @property
    def limits(self) -> tuple[float, float]:
        return (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )

    def lower(self, scope: Scope, x: Value) -> Value:
        return clip(x, *self.limits)


@layers.register("rescale")
@dataclass(frozen=True, kw_only=True)
class Rescale(Pointwise):
    """x · scale + offset, with two fixed numbers."""

    scale: float = 1.0
    """The factor."""
    offset: float = 0.0
    """The number that is added after scaling."""

    def lower(self, scope: Scope, x: Value) -> Value:
        x = x if self.scale == 1 else x * self.scale
        return x + self.offset if self.offset else x


@layers.register("cast")
@dataclass(frozen=True, kw_only=True)
class Cast(Pointwise):
    """Rounds to the values of another type. What follows still computes in the model's type."""

    tensor_dtype: TensorType = "FP32"
    """The type to round to."""

    def lower(self, scope: Scope, x: Value) -> Value:
        return x if self.tensor_dtype == "FP32" else to_half(x)


@layers.register("matmul")
@dataclass(frozen=True, kw_only=True)
class MatrixProduct(InPlace):
    """The matrix product over the last two axes: (..., M, K) and (..., K, N) to (..., M, N)."""

    def mixes(self, x: Value) -> Collection[int]:
        return range(1, x.ndim)

    def lower(self, scope: Scope, a: Value, b: Value) -> Value:
        if min(a.ndim, b.ndim) < 2:
            raise ShapeError("needs vectors or matrices, not single numbers")
        # As in NumPy, a vector is a row on the left and a column on the right.
        rows, columns = a.shape[1:][-2:-1], b.shape[2:][-1:]
        b = without_batch_broadcast(b)
        a, b = aligned(
            a if rows else a.reshape(BATCH, 1, a.shape[1]),
            b if columns else b.reshape(*b.shape, 1),
        )
        if set(b.shape[:-2]) == {1}:
            b = b.reshape(*b.shape[-2:])  # One product serves all samples.
        y = a @ b
        return y.reshape(*y.shape[:-2], *rows, *columns)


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


for method, doc in {
    "sum": "The sum over some axes.",
    "mean": "The mean over some axes.",
    "max": "The maximum over some axes. Ties share the gradient.",
    "min": "The minimum over some axes. Ties share the gradient.",
}.items():
    register_variant(f"reduce_{method}", Reduction, doc=doc, method=method)
