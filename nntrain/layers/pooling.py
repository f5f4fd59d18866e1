"""Pooling."""

from dataclasses import dataclass
from typing import Literal

from nntrain.config import Pair, PropertyError
from nntrain.graph import Value
from nntrain.layers.base import Layer, layers
from nntrain.layers.padding import Padding, window_for
from nntrain.layers.scope import Scope
from nntrain.ops.pooling import average_pool, max_pool


@layers.register("pooling2d")
@dataclass(frozen=True, kw_only=True)
class Pooling2D(Layer):
    """The maximum or mean of each window, or of the whole image. Padding never counts."""

    pooling: Literal["max", "average", "global_max", "global_average"]
    """What is taken; the global kinds give C:1:1."""
    pool_size: Pair | None = None
    """The height and width of a window."""
    stride: Pair = (1, 1)
    """The step between windows."""
    padding: Padding = "valid"
    """As for `conv2d`."""

    def __post_init__(self) -> None:
        if not self.pooling.startswith("global"):
            if self.pool_size is None:
                message = f"{self.pooling} pooling needs a window; add 'pool_size = 2,2'"
                raise PropertyError("pooling", message)
        elif self.stride != (1, 1) or (isinstance(self.padding, tuple) and any(self.padding)):
            key = "padding" if self.stride == (1, 1) else "stride"
            raise PropertyError(key, f"{self.pooling} covers the whole image; remove {key}")

    def lower(self, scope: Scope, x: Value) -> Value:
        if self.pooling.startswith("global"):
            return (x.max if self.pooling == "global_max" else x.mean)((2, 3), keepdims=True)
        assert self.pool_size
        window = window_for(x.shape, self.pool_size, self.stride, self.padding)
        if any(max(pads) >= size for pads, size in zip(window.padding, window.size)):
            raise PropertyError(
                "padding", "padding must be less than pool_size, or a window is empty"
            )
        return max_pool(x, window) if self.pooling == "max" else average_pool(x, window)
