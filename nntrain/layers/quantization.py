"""The layer that rounds activations with a fixed scale, as an imported int8 model does."""

import math
from dataclasses import dataclass
from typing import Annotated

from nntrain.config import AtLeast, AtMost, Positive
from nntrain.graph import Value, constant
from nntrain.layers.base import Pointwise, layers
from nntrain.layers.scope import Scope, rounding_of
from nntrain.ops.activation import clip
from nntrain.ops.rounding import FakeQuantize


@layers.register("quantize")
@dataclass(frozen=True, kw_only=True)
class Quantize(Pointwise):
    """Rounds and clips to the values that an int8 `q` can mean: (q - zero_point) · scale."""

    scale: Positive
    """The step between two values."""
    zero_point: Annotated[int, AtLeast(-128), AtMost(127)] = 0
    """The int8 number that means 0."""

    def lower(self, scope: Scope, x: Value) -> Value:
        low, high = -128 - self.zero_point, 127 - self.zero_point
        if not rounding_of(
            scope
        ).obeys_scales:  # Converters drop a ReLU where the range clips alike.
            is_six = abs(high * self.scale - 6) <= self.scale
            return x if low else clip(x, 0, 6 if is_six else math.inf)
        return FakeQuantize()(x, *(constant(n, x.dtype) for n in (self.scale, low, high)))
