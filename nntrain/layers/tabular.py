"""Layers for the rows of tables, after RealMLP (Holzmüller 2024) and TabM (Gorishniy 2025)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nntrain.config import AtLeast, AtMost, Count, Fraction, Positive, PropertyError
from nntrain.graph import BATCH, Shape, ShapeError, Value
from nntrain.layers.base import Layer, Weighted, layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.scope import Scope
from nntrain.ops.activation import clip, relu
from nntrain.ops.indexing import take
from nntrain.ops.routing import concat

_Few = Annotated[Count, AtMost(1024)]


@layers.register("periodic_embedding")
@dataclass(frozen=True, kw_only=True)
class PeriodicEmbedding(Layer):
    """Follows a row of standardized values with trained sine waves of each number in it.

    With those, dense layers learn thresholds and other sharp changes as trees do. The output has
    the row, clipped smoothly, and then each frequency's waves. Each value has a trained scale.
    """

    columns: tuple[Annotated[int, AtLeast(0)], ...] = ()
    """The positions that get waves, from 0; by default all. `auto` finds a table's numbers."""
    frequencies: _Few = 8
    """The number of waves for each of those."""
    max_frequency: Positive = 30.0
    """The frequencies start near a geometric series from 1 to this, in radians for each unit."""
    clip: Positive = 3.0
    """Values approach this limit as `x / sqrt(1 + (x / clip)²)`, so outliers do little harm."""

    def lower(self, scope: Scope, x: Value) -> Value:
        row = _row(x)
        width = row.shape[1]
        if max(self.columns, default=0) >= width:
            message = f"columns count from 0 to {width - 1} here; correct them, or write auto"
            raise PropertyError("columns", message)
        row = _clip_smoothly(row, self.clip)
        numbers = take(row, self.columns, 1) if self.columns else row
        count, size = numbers.shape[1], numbers.shape[1] * self.frequencies
        repeated = numbers.reshape(BATCH, 1, count).broadcast_to((BATCH, self.frequencies, count))
        # Adam moves every weight at one pace, so the factors on these weights set their own paces.
        series = np.repeat(np.geomspace(1, self.max_frequency, self.frequencies), count)
        frequency = (_normal(scope, "frequency", (size,)) * 0.5 + 1) * series
        phase = _normal(scope, "phase", (size,)) * 3
        waves = (repeated.reshape(BATCH, size) * frequency + phase).map(np.sin)
        # The waves start faint, so that a smooth function is learned first.
        start = np.repeat([1, 0.1], [width, size])
        scale = scope.weight("scale", (width + size,), Initializer.ZEROS) * 3 + start
        return (concat([row, waves], 1) * scale).reshape(*x.shape[:-1], width + size)


@layers.register("ensemble")
@dataclass(frozen=True, kw_only=True)
class Ensemble(Weighted):
    """Several MLPs with ReLU that share their matrices. It outputs the mean of their last layers.

    Each member has vectors of its own, which scale the input and the output and shift the first
    layer. In training, each sample goes through one member at random, so a step costs what it does
    for one MLP. A `fully_connected` layer after it gives the mean of the members' logits or values.
    """

    unit: Count
    """The width of each layer."""
    depth: _Few = 2
    """The number of layers."""
    members: _Few = 8
    """The number of MLPs. A prediction runs them all."""
    dropout_rate: Fraction = 0.0
    """The dropout after each layer."""

    def lower(self, scope: Scope, x: Value) -> Value:
        y = _row(x)
        first, shift, last = self._own_vectors(scope, y.shape[1])
        if scope.training:
            drawn = (scope.uniform((BATCH, 1)) * self.members).map(np.floor)
            one_hot = drawn.map(np.equal, np.arange(self.members)).astype(x.dtype)
            first, shift, last = one_hot @ first, one_hot @ shift, one_hot @ last
        else:
            y = y.reshape(BATCH, 1, y.shape[1])
        y *= first
        for number in range(1, self.depth + 1):
            y = y @ self.matrix(scope, f"weight{number}", (y.shape[-1], self.unit))
            if not self.disable_bias:
                y += self.bias(scope, f"bias{number}", self.unit)
            y = scope.dropout(relu(y + shift if number == 1 else y), self.dropout_rate)
        y *= last
        return (y if scope.training else y.mean(1)).reshape(*x.shape[:-1], self.unit)

    def _own_vectors(self, scope: Scope, width: int) -> tuple[Value, Value, Value]:
        """A row for each member: the input's scale, the first layer's shift, the output's scale."""
        inputs, units = (self.members, width), (self.members, self.unit)
        # Flipping about a third of the inputs makes the members differ, and hides no input.
        signs = (_normal(scope, "input_sign", inputs, trained=False) + 0.5).map(np.sign)
        return (
            signs * scope.weight("input_scale", inputs, Initializer.ONES),
            _normal(scope, "shift", units) * 0.3,
            scope.weight("output_scale", units, Initializer.ONES),
        )


def _row(x: Value) -> Value:
    if x.ndim < 2 or x.spec.size != x.shape[-1]:
        raise ShapeError("needs one row of values, 1:1:width; put a flatten layer before it")
    return x.reshape(BATCH, x.shape[-1])


def _clip_smoothly(x: Value, limit: float) -> Value:
    # The square of a huge value would overflow, and give 0 in place of the limit.
    x = clip(x, -1e4 * limit, 1e4 * limit)
    return x / (x**2 * limit**-2 + 1) ** 0.5


def _normal(scope: Scope, name: str, shape: Shape, *, trained: bool = True) -> Value:
    """A weight that starts with a standard normal distribution."""
    return scope.weight(name, shape, Initializer.LECUN_NORMAL, fans=(1, 1), trained=trained)
