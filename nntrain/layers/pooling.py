"""Pooling."""

from dataclasses import dataclass, replace
from typing import Literal

from nntrain.config import Pair, PropertyError
from nntrain.graph import Shape, Value
from nntrain.layers.axes import require_image
from nntrain.layers.base import Layer, layers
from nntrain.layers.limits import check_constant_size
from nntrain.layers.masks import masked_reduce
from nntrain.layers.padding import Padding, window_for
from nntrain.layers.scope import Scope
from nntrain.ops.pooling import average_pool, max_pool
from nntrain.ops.window import Window


@layers.register("pooling2d")
@dataclass(frozen=True, kw_only=True)
class Pooling2D(Layer):
    """The maximum or mean of each window, or of the whole image."""

    pooling: Literal["max", "average", "global_max", "global_average"]
    """The kind of pooling. The global kinds give C:1:1."""
    pool_size: Pair | None = None
    """The height and width of a window."""
    stride: Pair = (1, 1)
    """The step between windows."""
    padding: Padding = "valid"
    """The same as for `conv2d`. Max pooling ignores the padding."""
    ceil_mode: bool = False
    """Keeps a last window that hangs over the end, if it starts within the input."""
    count_padding: bool = False
    """Counts the padding as zeros in an average."""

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
            method = "max" if self.pooling == "global_max" else "mean"
            return masked_reduce(x, scope.mask(x), method, tuple(range(2, x.ndim)))
        assert self.pool_size
        require_image(x)
        window = window_for(x.shape, self.pool_size, self.stride, self.padding)
        check_constant_size(*(size + sum(pads) for size, pads in zip(x.shape[2:], window.padding)))
        if any(max(pads) >= size for pads, size in zip(window.padding, window.size)):
            message = "padding must be less than pool_size, or a window is empty"
            raise PropertyError("padding", message)
        if self.pooling == "max":
            return max_pool(x, _rounded_up(window, x.shape) if self.ceil_mode else window)
        if not self.ceil_mode:
            return average_pool(x, window, count_padding=self.count_padding)
        wider = _rounded_up(window, x.shape)
        if self.count_padding:
            # The padding counts, but what hangs over it does not.
            x = x.pad(window.padding)
            down, across = ((0, b[1] - a[1]) for a, b in zip(window.padding, wider.padding))
            wider = replace(window, padding=(down, across))
        return average_pool(x, wider)


def _rounded_up(window: Window, image: Shape) -> Window:
    """Add padding at the ends where that lets one more window start inside the image."""

    def pads(size: int, extent: int, stride: int, before: int, after: int) -> tuple[int, int]:
        last = -((extent - size - before - after) // stride) * stride
        return before, last + extent - size - before if 0 <= last < size + before else after

    axes = zip(image[2:], window.extent, window.stride, window.padding)
    down, across = (pads(size, extent, stride, *ends) for size, extent, stride, ends in axes)
    return replace(window, padding=(down, across))
