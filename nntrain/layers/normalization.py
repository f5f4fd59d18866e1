"""Layers that standardize their input, then scale and shift it by trained weights."""

from dataclasses import dataclass
from typing import Annotated

from nntrain.config import Above, AtLeast, AtMost, Below, NonNegative, Positive
from nntrain.graph import Shape, Value
from nntrain.layers.base import Layer, layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.scope import Scope
from nntrain.ops.statistics import batch_moments


@dataclass(frozen=True, kw_only=True)
class Normalization(Layer):
    epsilon: Positive = 0.001
    """Added to the variance."""
    gamma_initializer: Initializer = Initializer.ONES
    """How the scale starts."""
    beta_initializer: Initializer = Initializer.ZEROS
    """How the shift starts."""
    weight_decay: NonNegative = 0.0
    """Adds this times the scale to its gradient."""
    bias_decay: NonNegative = 0.0
    """Adds this times the shift to its gradient."""

    def gamma(self, scope: Scope, shape: Shape) -> Value:
        return scope.weight("gamma", shape, self.gamma_initializer, decay=self.weight_decay)

    def beta(self, scope: Scope, shape: Shape) -> Value:
        return scope.weight("beta", shape, self.beta_initializer, decay=self.bias_decay)


@layers.register("batch_normalization")
@dataclass(frozen=True, kw_only=True)
class BatchNormalization(Normalization):
    """Standardizes by the batch's statistics in training, and by their moving averages after."""

    momentum: Annotated[float, Above(0), Below(1)] = 0.99
    """The weight of the old value in a moving average."""
    axis: Annotated[int, AtLeast(1), AtMost(3)] | None = None
    """The axis of the features: by default 1, or 3 if there is one channel."""
    moving_mean_initializer: Initializer = Initializer.ZEROS
    """How the moving mean starts."""
    moving_variance_initializer: Initializer = Initializer.ONES
    """How the moving variance starts."""
    freeze_statistics: bool = False
    """Uses the moving averages in training too, and leaves them as they are."""

    def lower(self, scope: Scope, x: Value) -> Value:
        axis = self.axis or (1 if x.shape[1] > 1 else x.ndim - 1)
        shape = (x.shape[axis],)
        mean = scope.weight("moving_mean", shape, self.moving_mean_initializer, trained=False)
        variance = scope.weight(
            "moving_variance", shape, self.moving_variance_initializer, trained=False
        )
        if scope.training and not self.freeze_statistics:
            others = tuple(other for other in range(x.ndim) if other != axis)
            moments = [moment.reshape(*shape) for moment in batch_moments(x, others)]
            for moving, moment in zip((mean, variance), moments):
                scope.update(moving, moving * self.momentum + moment * (1 - self.momentum))
            mean, variance = moments
        # All that is done once a feature is done first, which leaves two passes over the samples.
        scale = self.gamma(scope, shape) / (variance + self.epsilon) ** 0.5
        shift = self.beta(scope, shape) - mean * scale
        along = shape + (1,) * (x.ndim - 1 - axis)
        return x * scale.reshape(*along) + shift.reshape(*along)
