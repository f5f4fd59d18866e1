"""Convolutions."""

from dataclasses import dataclass

from nntrain.config import Count, Pair, PropertyError
from nntrain.graph import Value
from nntrain.layers.base import Weighted, layers
from nntrain.layers.padding import Padding, window_for
from nntrain.layers.scope import Scope
from nntrain.ops.convolution import FILTER_ORDER, convolve


@layers.register("conv2d")
@dataclass(frozen=True, kw_only=True)
class Conv2D(Weighted):
    """Cross-correlation over height and width, with zero padding: C:H:W to filters:H':W'."""

    filters: Count
    """The number of output channels."""
    kernel_size: Pair
    """The height and width of a filter."""
    stride: Pair = (1, 1)
    """The step between positions."""
    dilation: Pair = (1, 1)
    """The step between a filter's cells."""
    padding: Padding = "valid"
    """Numbers are: all sides; rows, columns; or top, bottom, left, right."""
    groups: Count = 1
    """Each filter sees only the channels of its group."""

    def lower(self, scope: Scope, x: Value) -> Value:
        channels = x.shape[1]
        if channels % self.groups or self.filters % self.groups:
            sizes = f"the {channels} channels and the {self.filters} filters"
            raise PropertyError("groups", f"groups = {self.groups} must divide {sizes}")
        window = window_for(x.shape, self.kernel_size, self.stride, self.padding, self.dilation)
        shape = (self.filters, channels // self.groups, *self.kernel_size)
        y = convolve(
            x, self.matrix(scope, "filter", shape, order=FILTER_ORDER), window, self.groups
        )
        if self.disable_bias:
            return y
        return y + self.bias(scope, "bias", self.filters, fans=(self.filters, 1)).reshape(
            self.filters, 1, 1
        )
