"""Element-wise arithmetic, and matrix products."""

import math
import operator
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nntrain.config import PropertyError
from nntrain.graph import BATCH, ShapeError, Value
from nntrain.layers.axes import aligned, fold, without_batch_broadcast
from nntrain.layers.base import Pointwise, TensorType, layers
from nntrain.layers.scope import Scope
from nntrain.ops.activation import clip, erf
from nntrain.ops.indexing import select
from nntrain.ops.rounding import to_half


@dataclass(frozen=True, kw_only=True)
class InPlace(Pointwise):
    """A layer that accepts NNTrainer's `inplace` key."""

    inplace: bool = False
    """Ignored: the memory plan works in place wherever it can."""


@dataclass(frozen=True, kw_only=True)
class Binary(InPlace):
    inplace_direction: Literal["none", "left", "right"] = "none"
    """Ignored: the memory plan picks the input to overwrite."""


class Variadic(Pointwise):
    function: ClassVar[np.ufunc]

    def lower(self, scope: Scope, first: Value, second: Value, *others: Value) -> Value:
        return fold(self.function, first, second, *others)


@layers.register("add")
@dataclass(frozen=True, kw_only=True)
class Add(Variadic, Binary):
    """The sum of two or more inputs, which are broadcast against each other."""

    function = np.add


@layers.register("multiply")
@dataclass(frozen=True, kw_only=True)
class Multiply(Variadic, Binary):
    """The element-wise product of two or more inputs, broadcast as in `add`."""

    function = np.multiply


@layers.register("maximum")
@dataclass(frozen=True, kw_only=True)
class Maximum(Variadic):
    """The element-wise maximum of two or more inputs, broadcast as in `add`."""

    function = np.maximum


@layers.register("minimum")
@dataclass(frozen=True, kw_only=True)
class Minimum(Variadic):
    """The element-wise minimum of two or more inputs, broadcast as in `add`."""

    function = np.minimum


@layers.register("subtract")
@dataclass(frozen=True, kw_only=True)
class Subtract(Binary):
    """The first input minus the second, broadcast as in `add`."""

    def lower(self, scope: Scope, a: Value, b: Value) -> Value:
        return fold(np.subtract, a, b)


@layers.register("divide")
@dataclass(frozen=True, kw_only=True)
class Divide(Binary):
    """The first input divided by the second, broadcast as in `add`."""

    def lower(self, scope: Scope, a: Value, b: Value) -> Value:
        return fold(np.divide, a, b)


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


class Unary(Pointwise):
    function: ClassVar[np.ufunc]

    def lower(self, scope: Scope, x: Value) -> Value:
        return x.map(self.function)


@layers.register("negative")
@dataclass(frozen=True, kw_only=True)
class Negative(Unary, InPlace):
    """The negative of each element."""

    function = np.negative


@layers.register("abs")
@dataclass(frozen=True, kw_only=True)
class Absolute(Unary):
    """The absolute value of each element."""

    function = np.absolute


@layers.register("sqrt")
@dataclass(frozen=True, kw_only=True)
class SquareRoot(Unary, InPlace):
    """The square root of each element."""

    function = np.sqrt


@layers.register("exp")
@dataclass(frozen=True, kw_only=True)
class Exponential(Unary):
    """The exponential of each element."""

    function = np.exp


@layers.register("log")
@dataclass(frozen=True, kw_only=True)
class Logarithm(Unary):
    """The natural logarithm of each element."""

    function = np.log


@layers.register("sin")
@dataclass(frozen=True, kw_only=True)
class Sine(Unary, InPlace):
    """The sine of each element, in radians."""

    function = np.sin


@layers.register("cos")
@dataclass(frozen=True, kw_only=True)
class Cosine(Unary, InPlace):
    """The cosine of each element, in radians."""

    function = np.cos


@layers.register("tan")
@dataclass(frozen=True, kw_only=True)
class Tangent(Unary, InPlace):
    """The tangent of each element, in radians."""

    function = np.tan


@layers.register("erf")
@dataclass(frozen=True, kw_only=True)
class ErrorFunction(Pointwise):
    """Gauss's error function of each element."""

    def lower(self, scope: Scope, x: Value) -> Value:
        return erf(x)


@layers.register("pow")
@dataclass(frozen=True, kw_only=True)
class Power(InPlace):
    """Each element to a fixed power."""

    exponent: float = 1.0
    """The power."""

    def lower(self, scope: Scope, x: Value) -> Value:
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
