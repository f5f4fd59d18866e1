"""Fake quantization: weights and activations that are floats, but lie on the integers' levels."""

from dataclasses import dataclass

import numpy as np

from nntrain.config import Positive
from nntrain.graph import Value, constant
from nntrain.layers.activations import Activation
from nntrain.layers.base import Layer, Weighted
from nntrain.layers.initializers import Initializer
from nntrain.layers.scope import Scope, rounding_of
from nntrain.ops.rounding import FakeQuantize

CLAMPS = (Activation.NONE, Activation.RELU, Activation.RELU6)
"""The activations that an integer kernel applies itself, by clamping its result."""

RANGE_NAMES = (".input_range", ".output_range")
"""How the names of the weights end that hold the ranges of activations."""

_UNLIMITED = 1e38
"""The limit of an activation whose range is not known yet. Its scale rounds nothing away."""

_TINY_SCALE = 2.0**-60
_MOMENTUM = 0.9


@dataclass(frozen=True, kw_only=True)
class Quantizable(Weighted):
    """A layer whose product can run in integers."""

    weight_scale: tuple[Positive, ...] = ()
    """Rounds the weights to multiples of this: one number, or one for each filter or unit."""
    weight_levels: tuple[int, int] = (-127, 127)
    """The lowest and the highest of those multiples."""

    def rounded(self, scope: Scope, w: Value, axis: int) -> Value:
        """The weights as the integer model has them. `axis` is that of the outputs."""
        bits, others = rounding_of(scope).weight_bits, [n for n in range(w.ndim) if n != axis]
        # Scales for another number of outputs are those of a head that has been replaced.
        if rounding_of(scope).obeys_scales and len(self.weight_scale) in (1, w.shape[axis]):
            scale = constant(np.expand_dims(self.weight_scale, others), w.dtype)
            low, high = self.weight_levels
        elif bits:
            # Older runtimes take one scale for a whole matrix. For int4 that is too coarse.
            largest = abs(w).max(None if (w.ndim, bits) == (2, 8) else others, keepdims=True)
            low, high = 1 - 2 ** (bits - 1), 2 ** (bits - 1) - 1
            scale = (largest / high).map(np.maximum, _TINY_SCALE)
        else:
            return w
        return FakeQuantize()(w, scale, constant(low, w.dtype), constant(high, w.dtype))


def rounded_input(scope: Scope, x: Value) -> Value:
    return _within_learned_range(scope, "input_range", x) if rounding_of(scope).input else x


def activated(scope: Scope, layer: Layer, y: Value) -> Value:
    """Apply the layer's activation, and round where an integer kernel would."""
    if rounding_of(scope).output is None:
        return layer.activate(scope, y)
    if rounding_of(scope).output == "like_input":
        earlier = y
        while not isinstance(earlier.node.op, FakeQuantize):
            earlier = earlier.node.inputs[0]
        rounded = FakeQuantize()(y, *earlier.node.inputs[1:])
        return layer.activate(scope, scope.masked(rounded, scope.mask(y)))
    if layer.activation not in CLAMPS:
        return layer.activate(scope, _within_learned_range(scope, "output_range", y))
    clamped = scope.masked(layer.activate(scope, y), scope.mask(y))
    return _within_learned_range(scope, "output_range", clamped)


def _within_learned_range(scope: Scope, name: str, x: Value) -> Value:
    """The range is a moving average of each batch's extremes, and 0 to 0 until the first."""
    from nntrain.ops.indexing import select

    own, mask = Scope(scope.trace, scope.layer, scope.layer, False), scope.mask(x)
    stored = own.weight(name, (2,), Initializer.ZEROS, trained=False, optional=True)
    lowest, highest = (stored.slice(0, n, n + 1).reshape() for n in (0, 1))
    is_known, real = highest > lowest, x * mask if mask else x
    scope.trace.ranges[f"{scope.layer}.{name}"] = real
    if scope.training and rounding_of(scope).learns:
        seen = real.min().map(np.minimum, 0) * np.array([1, 0])
        seen += real.max().map(np.maximum, 0) * np.array([0, 1])
        own.update(stored, seen + (stored - seen) * (is_known.astype(x.dtype) * _MOMENTUM))
    scale = ((highest - lowest) / 255).map(np.maximum, _TINY_SCALE)
    low = (lowest / scale).map(np.rint)  # Whole steps, so that 0 is one of the values.
    limits = (
        select(is_known, low, low.full(-_UNLIMITED)),
        select(is_known, low + 255, low.full(_UNLIMITED)),
    )
    return scope.masked(FakeQuantize()(x, scale, *limits), mask)
