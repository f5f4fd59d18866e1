"""Fully connected layers, and the element-wise layers that go between them."""

from dataclasses import dataclass, field

from nntrain.config import Count, Fraction
from nntrain.graph import Value
from nntrain.layers.activations import Activation
from nntrain.layers.base import Layer, Weighted, layers
from nntrain.layers.scope import Scope


@layers.register("fully_connected")
@dataclass(frozen=True, kw_only=True)
class FullyConnected(Weighted):
    """Affine map of the last axis: (..., n) to (..., unit). It does not flatten."""

    unit: Count
    """The number of outputs."""

    def lower(self, scope: Scope, x: Value) -> Value:
        y = x @ self.matrix(scope, "weight", (x.shape[-1], self.unit))
        return y if self.disable_bias else y + self.bias(scope, "bias", self.unit)


@layers.register("activation")
@dataclass(frozen=True, kw_only=True)
class ActivationLayer(Layer):
    """An activation by itself."""

    activation: Activation = field()
    """The function."""

    def lower(self, scope: Scope, x: Value) -> Value:
        return x


@layers.register("dropout")
@dataclass(frozen=True, kw_only=True)
class Dropout(Layer):
    """In training, zeroes elements at random and scales the others up. One output an input."""

    dropout_rate: Fraction = 0.0
    """The share of elements that are dropped."""

    def lower(self, scope: Scope, *inputs: Value) -> list[Value]:
        return [scope.dropout(x, self.dropout_rate) for x in inputs]
