"""The layers that tell a sequence's rows their positions: sinusoidal, trained and rotary."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from nntrain.config import AtLeast, Count, Positive, PropertyError
from nntrain.graph import BATCH, Array, ShapeError, Value
from nntrain.layers.axes import as_4d, require_sequence
from nntrain.layers.base import Layer, Pointwise, Weighted, layers
from nntrain.layers.limits import check_constant_size
from nntrain.layers.scope import Scope
from nntrain.ops.routing import concat, split


def _rows_for(scope: Scope, x: Value, table: Callable[[int], Value | Array]) -> Value | Array:
    """A row for each step of `x`, where `table(n)` has those of the first `n` positions."""
    cache = scope.trace.cache
    return cache.rows(table(cache.capacity), x) if cache else table(x.shape[-2])


@layers.register("position_embedding")
@dataclass(frozen=True, kw_only=True)
class PositionEmbedding(Weighted, Pointwise):
    """Adds a trained vector for its position to each row of a sequence."""

    sees_rows = True

    in_dim: Count
    """The number of positions."""
    first_position: Annotated[int, AtLeast(0)] = 0
    """The position of the first row."""

    def lower(self, scope: Scope, x: Value) -> Value:
        require_sequence(x)
        first, (steps, width) = self.first_position, x.shape[-2:]
        if first + steps > self.in_dim:
            raise ShapeError(f"has positions for {self.in_dim - first} rows; shorten the input")
        table = self.matrix(scope, "embedding", (self.in_dim, width))
        return x + _rows_for(scope, x, lambda count: table.slice(0, first, first + count))


@layers.register("positional_encoding")
@dataclass(frozen=True, kw_only=True)
class PositionalEncoding(Pointwise):
    """Adds sines of each row's position to the even columns, and cosines to the odd ones."""

    sees_rows = True

    max_timestep: Count | None = None
    """The most rows that the input may have."""

    def lower(self, scope: Scope, x: Value) -> Value:
        steps, width = as_4d(x).shape[2:]
        if steps > (self.max_timestep or math.inf):
            raise PropertyError("max_timestep", f"the input has {steps} rows; raise max_timestep")
        check_constant_size(steps, width)
        columns = np.arange(width)

        def waves(count: int) -> Array:
            angles = np.arange(count)[:, None] / 10000 ** (columns // 2 * 2 / width)
            return np.where(columns % 2, np.cos(angles), np.sin(angles))

        return x + _rows_for(scope, x, waves)


@layers.register("rotary_encoding")
@dataclass(frozen=True, kw_only=True)
class RotaryEncoding(Layer):
    """Rotary positions (RoPE) for a query or a key: it turns each head by angles of its row.

    Column i of a head is paired with column i + `head_dim` / 2, as in `transformers`.
    """

    sees_rows = True

    head_dim: Count
    """The width of a head, which is even."""
    theta: Positive = 10000.0
    """The base of the wavelengths."""
    scaling: Literal["default", "linear", "llama3"] = "default"
    """For long texts: `linear` divides all frequencies by `factor`, and `llama3` the low ones."""
    factor: Positive = 1.0
    """What the frequencies are divided by."""
    original_length: Count = 8192
    """For `llama3`: the length of the texts in pretraining."""
    low_frequency_turns: Positive = 1.0
    """For `llama3`: a frequency with fewer turns than this in `original_length` is low."""
    high_frequency_turns: Positive = 4.0
    """For `llama3`: a frequency with more turns stays. Those in between are interpolated."""

    def __post_init__(self) -> None:
        if self.head_dim % 2:
            raise PropertyError("head_dim", "head_dim must be even")
        if self.low_frequency_turns >= self.high_frequency_turns:
            message = "low_frequency_turns must be less than high_frequency_turns"
            raise PropertyError("low_frequency_turns", message)

    def mixes(self, x: Value) -> Collection[int]:
        return [x.ndim - 1]

    def frequencies(self) -> Array:
        """The angle by which each pair of columns turns from one row to the next."""
        base = self.theta ** -(np.arange(0, self.head_dim, 2) / self.head_dim)
        if self.scaling != "llama3":
            return base / self.factor if self.scaling == "linear" else base
        turns = base * self.original_length / (2 * math.pi)
        limits = [self.low_frequency_turns, self.high_frequency_turns]
        return base * np.interp(turns, limits, [1 / self.factor, 1])

    def lower(self, scope: Scope, x: Value) -> Value:
        require_sequence(x)
        steps, (count, rest) = x.shape[-2], divmod(x.shape[-1], self.head_dim)
        if rest:
            raise PropertyError("head_dim", f"head_dim must divide the width, {x.shape[-1]}")
        check_constant_size(steps, self.head_dim)

        def waves(function: np.ufunc, sign: int) -> Value | Array:
            frequencies = np.hstack([sign * self.frequencies(), self.frequencies()])
            rows = _rows_for(scope, x, lambda n: function(np.outer(np.arange(n), frequencies)))
            return rows.reshape(*rows.shape[:-2][:1], steps, 1, self.head_dim)

        heads = x.reshape(BATCH, steps, count, self.head_dim)
        first, second = split(heads, [self.head_dim // 2] * 2, -1)
        y = heads * waves(np.cos, 1) + concat([second, first], -1) * waves(np.sin, -1)
        return y.reshape(*x.shape)
