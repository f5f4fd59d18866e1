"""The input layer."""

from dataclasses import dataclass

import numpy as np

from nntrain.config import PropertyError
from nntrain.graph import Value
from nntrain.layers.axes import Sizes
from nntrain.layers.base import Layer, layers
from nntrain.layers.scope import Scope


@layers.register("input")
@dataclass(frozen=True, kw_only=True)
class InputLayer(Layer):
    """An input of the model, of `input_shape`."""

    shape: Sizes | None = None
    """Replaces `input_shape` where a sample has more or fewer than three axes."""
    normalization: bool = False
    """Scales to [0, 1] by the minimum and maximum of the whole batch."""
    standardization: bool = False
    """Gives each sample of n values mean 0 and deviation √n, as NNTrainer does."""

    def __post_init__(self) -> None:
        if self.shape and (self.input_shape or self.input_layers):
            message = "shape cannot stand beside input_shape or input_layers; remove one"
            raise PropertyError("shape", message)

    @property
    def stands_alone(self) -> bool:
        return bool(self.shape or self.input_shape)

    def lower(self, scope: Scope, x: Value) -> Value:
        tiny = float(np.finfo(x.dtype).tiny)
        if self.normalization:
            low = x.min(keepdims=True)
            x = (x - low) / (x.max(keepdims=True) - low).map(np.maximum, tiny)
        if self.standardization:
            axes = range(1, x.ndim)
            x = x - x.mean(axes, keepdims=True)
            x = x / ((x**2).sum(axes, keepdims=True) ** 0.5 / x.spec.size).map(np.maximum, tiny)
        return x
