"""The element-wise layers of most networks: activations, dropout, and the sum of branches."""

from dataclasses import dataclass, field

import numpy as np

from nntrain.config import Fraction, PropertyError
from nntrain.graph import ShapeError, Value
from nntrain.graph.spec import broadcast
from nntrain.layers.activations import Activation, elu, leaky_relu, log_softmax
from nntrain.layers.axes import aligned, along, axes_of, axis_of, fold, sizes_on
from nntrain.layers.base import Pointwise, layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.scope import Scope
from nntrain.ops.activation import relu, softmax

_WITH_ALPHA = {Activation.LEAKY_RELU: leaky_relu, Activation.ELU: elu}
_WITH_AXIS = {Activation.SOFTMAX: softmax, Activation.LOG_SOFTMAX: log_softmax}


@layers.register("activation")
@dataclass(frozen=True, kw_only=True)
class ActivationLayer(Pointwise):
    """Applies an activation function, as a layer of its own."""

    activation: Activation = field()
    """The function."""
    alpha: float | None = None
    """Scales the negative side of `leaky_relu` (by default 0.01) and `elu` (1)."""
    axis: int | None = None
    """The axis of `softmax` and `log_softmax`; by default, the last."""

    def __post_init__(self) -> None:
        for key, allowed in (("alpha", _WITH_ALPHA), ("axis", _WITH_AXIS)):
            if getattr(self, key) is not None and self.activation not in allowed:
                raise PropertyError(key, f"{key} is only for {' and '.join(allowed)}; remove it")

    def lower(self, scope: Scope, x: Value) -> Value:
        return x

    def activate(self, scope: Scope, y: Value) -> Value:
        if self.alpha is not None:
            return _WITH_ALPHA[self.activation](y, self.alpha)
        if self.axis is not None:
            axis = axis_of(y, self.axis)
            return _WITH_AXIS[self.activation](scope.blocked(y, axis), axis)
        return super().activate(scope, y)


@layers.register("prelu")
@dataclass(frozen=True, kw_only=True)
class ParametricRelu(Pointwise):
    """A ReLU whose slope on the negative side is trained."""

    axis: tuple[int, ...] = ()
    """The axes along which slopes differ, such as 1 for the channels; by default there is one."""
    alpha_initializer: Initializer = Initializer.ZEROS
    """How the slopes are initialized."""

    def lower(self, scope: Scope, x: Value) -> Value:
        axes, positive = axes_of(x, self.axis), relu(x)
        alpha = scope.weight("alpha", sizes_on(x, axes), self.alpha_initializer)
        return positive + (x - positive) * along(alpha, x, axes)


@layers.register("dropout")
@dataclass(frozen=True, kw_only=True)
class Dropout(Pointwise):
    """In training, zeroes random elements and scales the others up. Each input has an output."""

    dropout_rate: Fraction = 0.0
    """The fraction of elements that are dropped."""

    def lower(self, scope: Scope, *inputs: Value) -> list[Value]:
        return [scope.dropout(x, self.dropout_rate) for x in inputs]


@layers.register("addition")
@dataclass(frozen=True, kw_only=True)
class Addition(Pointwise):
    """The sum of its inputs. Later ones may be broadcast along axes of size 1 to fit the first."""

    def lower(self, scope: Scope, first: Value, *others: Value) -> Value:
        try:
            fits = broadcast(*(x.shape for x in aligned(first, *others))) == first.shape
        except ShapeError:
            fits = False
        if not fits:
            raise ShapeError(
                "needs equal shapes, or size 1 where a later input differs from the first"
            )
        return fold(np.add, first, *others)
