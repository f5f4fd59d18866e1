"""Layers that standardize their input, then scale and shift it by trained weights."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from nntrain.config import Above, Below, Count, NonNegative, Positive, PropertyError
from nntrain.graph import BATCH, Shape, Value
from nntrain.layers.axes import along, axes_of, axis_of, sizes_on
from nntrain.layers.base import Layer, Pointwise, layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.scope import Scope, update_moving_average
from nntrain.ops.standardization import standardize
from nntrain.ops.statistics import BatchStandardize, batch_moments


@dataclass(frozen=True, kw_only=True)
class Scaled(Layer):
    gamma_initializer: Initializer = Initializer.ONES
    """How the scale starts."""
    weight_decay: NonNegative = 0.0
    """Adds this times the scale to its gradient."""

    def gamma(self, scope: Scope, shape: Shape) -> Value:
        return scope.weight("gamma", shape, self.gamma_initializer, decay=self.weight_decay)

    def scaled(self, scope: Scope, x: Value, axes: tuple[int, ...]) -> Value:
        return x * along(self.gamma(scope, sizes_on(x, axes)), x, axes)


@dataclass(frozen=True, kw_only=True)
class Shifted(Scaled):
    beta_initializer: Initializer = Initializer.ZEROS
    """How the shift starts."""
    bias_decay: NonNegative = 0.0
    """Adds this times the shift to its gradient."""

    def beta(self, scope: Scope, shape: Shape) -> Value:
        return scope.weight(
            "beta", shape, self.beta_initializer, decay=self.bias_decay, is_bias=True
        )

    def shifted(self, scope: Scope, x: Value, axes: tuple[int, ...]) -> Value:
        return x + along(self.beta(scope, sizes_on(x, axes)), x, axes)


@layers.register("affine")
@dataclass(frozen=True, kw_only=True)
class Affine(Shifted, Pointwise):
    """x · gamma + beta, with a trained scale and shift for each channel."""

    axis: tuple[int, ...] = (1,)
    """The axes along which they differ."""
    disable_bias: bool = False
    """Leaves the shift out."""

    def lower(self, scope: Scope, x: Value) -> Value:
        axes = axes_of(x, self.axis)
        y = self.scaled(scope, x, axes)
        return y if self.disable_bias else self.shifted(scope, y, axes)


@dataclass(frozen=True, kw_only=True)
class Normalization(Scaled):
    epsilon: Positive = 0.001
    """Added to the variance."""


@layers.register("batch_normalization")
@dataclass(frozen=True, kw_only=True)
class BatchNormalization(Normalization, Shifted):
    """Standardizes by the batch's statistics in training, and by their moving averages after."""

    sees_rows = True

    momentum: Annotated[float, Above(0), Below(1)] = 0.99
    """The weight of the old value in a moving average."""
    axis: int | None = None
    """The axis of the features: by default 1, or the last if there is one channel."""
    moving_mean_initializer: Initializer = Initializer.ZEROS
    """How the moving mean starts."""
    moving_variance_initializer: Initializer = Initializer.ONES
    """How the moving variance starts."""
    freeze_statistics: bool = False
    """Uses the moving averages in training too, and leaves them as they are."""

    def mixes(self, x: Value) -> Collection[int]:
        return ()

    def lower(self, scope: Scope, x: Value) -> Value:
        default = -1 if x.shape[1:2] == (1,) else 1
        axis = axis_of(x, default if self.axis is None else self.axis)
        shape = (x.shape[axis],)
        mean = scope.weight("moving_mean", shape, self.moving_mean_initializer, trained=False)
        variance = scope.weight(
            "moving_variance", shape, self.moving_variance_initializer, trained=False
        )
        mask, others = scope.mask(x), tuple[int, ...]()
        if scope.training and not self.freeze_statistics:
            others = tuple(other for other in range(x.ndim) if other != axis)
            moments = [moment.reshape(*shape) for moment in batch_moments(x, others, mask)]
            update_moving_average(scope, mean, moments[0], self.momentum)
            # A variance needs two values, which one sample may not have.
            fewest = 2 if x.spec.size == x.shape[axis] else 1
            update_moving_average(scope, variance, moments[1], self.momentum, fewest_samples=fewest)
            mean, variance = moments
        deviation = (variance + self.epsilon) ** 0.5
        if scope.trace.saves_in_half:
            statistics = (along(each, x, (axis,)) for each in (mean, 1 / deviation))
            y = BatchStandardize(others)(x, *statistics, *filter(None, [mask]))
            return self.shifted(scope, self.scaled(scope, y, (axis,)), (axis,))
        # The work for each feature comes first, which leaves two passes over the samples.
        scale = self.gamma(scope, shape) / deviation
        shift = self.beta(scope, shape) - mean * scale
        return x * along(scale, x, (axis,)) + along(shift, x, (axis,))


@layers.register("layer_normalization")
@dataclass(frozen=True, kw_only=True)
class LayerNormalization(Normalization, Shifted):
    """Standardizes each sample over some axes, with a scale and shift for each place on them."""

    axis: tuple[int, ...] = (-1,)
    """The axes."""
    disable_bias: bool = False
    """Leaves the shift out."""

    def mixes(self, x: Value) -> Collection[int]:
        return axes_of(x, self.axis)

    def lower(self, scope: Scope, x: Value) -> Value:
        axes = axes_of(x, self.axis)
        y = self.scaled(scope, standardize(x, axes, self.epsilon), axes)
        return y if self.disable_bias else self.shifted(scope, y, axes)


@layers.register("rms_normalization")
@dataclass(frozen=True, kw_only=True)
class RmsNormalization(Normalization):
    """Divides each sample by its root mean square over some axes, then scales it. No shift."""

    axis: tuple[int, ...] = (-1,)
    """The axes."""

    def mixes(self, x: Value) -> Collection[int]:
        return axes_of(x, self.axis)

    def lower(self, scope: Scope, x: Value) -> Value:
        axes = axes_of(x, self.axis)
        return self.scaled(scope, standardize(x, axes, self.epsilon, centred=False), axes)


@layers.register("group_normalization")
@dataclass(frozen=True, kw_only=True)
class GroupNormalization(Normalization, Shifted):
    """Standardizes each sample's groups of channels, with a scale and shift for each channel."""

    groups: Count
    """The number of groups; one for each channel is instance normalization."""

    def lower(self, scope: Scope, x: Value) -> Value:
        channels = x.shape[axis_of(x, 1)]
        if channels % self.groups:
            raise PropertyError("groups", f"groups must divide the {channels} channels")
        grouped = x.reshape(BATCH, self.groups, channels // self.groups, *x.shape[2:])
        y = standardize(grouped, range(2, grouped.ndim), self.epsilon)
        return self.shifted(scope, self.scaled(scope, y.reshape(*x.shape), (1,)), (1,))
