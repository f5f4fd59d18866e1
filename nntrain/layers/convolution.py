"""Convolutions."""

from dataclasses import dataclass, replace
from typing import Literal

from nntrain.config import Count, Pair, PropertyError
from nntrain.graph import BATCH, ShapeError, Value
from nntrain.layers.axes import require_image
from nntrain.layers.base import layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.padding import Padding, PadWidth, same_padding, window_for
from nntrain.layers.rounding import Quantizable
from nntrain.layers.scope import Scope
from nntrain.ops.convolution import FILTER_ORDER, convolve, convolve_transposed
from nntrain.ops.window import Window


class Convolution(Quantizable):
    def kernel(
        self,
        scope: Scope,
        x: Value,
        filters: int,
        size: Pair,
        groups: int,
        transposed: bool = False,
    ) -> Value:
        channels = x.shape[1]
        if channels % groups or filters % groups:
            sizes = f"the {channels} channels and the {filters} filters"
            raise PropertyError("groups", f"groups = {groups} must divide {sizes}")
        order = (2, 3, 0, 1) if transposed else FILTER_ORDER
        kernel = self.matrix(scope, "filter", (filters, channels // groups, *size), order=order)
        return self.rounded(scope, kernel, 0)

    def add_bias(self, scope: Scope, y: Value) -> Value:
        filters = y.shape[1]
        if self.disable_bias:
            return y
        return y + self.bias(scope, "bias", filters, fans=(filters, 1)).reshape(filters, 1, 1)


@dataclass(frozen=True, kw_only=True)
class Convolution2D(Convolution):
    kernel_size: Pair
    """The height and width of a filter."""
    stride: Pair = (1, 1)
    """The step between positions."""
    dilation: Pair = (1, 1)
    """The spacing between a filter's elements."""
    padding: Padding = "valid"
    """One number pads all sides; two pad rows and columns; four pad top, bottom, left, right."""

    def window(self, x: Value) -> Window:
        require_image(x)
        return window_for(x.shape, self.kernel_size, self.stride, self.padding, self.dilation)


@layers.register("conv2d")
@dataclass(frozen=True, kw_only=True)
class Conv2D(Convolution2D):
    """Cross-correlation over height and width, with zero padding: C:H:W to filters:H':W'."""

    filters: Count
    """The number of output channels."""
    groups: Count = 1
    """Each filter sees only the channels of its group."""

    def lower(self, scope: Scope, x: Value) -> Value:
        window = self.window(x)
        kernel = self.kernel(scope, x, self.filters, self.kernel_size, self.groups)
        return self.add_bias(scope, convolve(x, kernel, window, self.groups))


@layers.register("depthwiseconv2d")
@dataclass(frozen=True, kw_only=True)
class DepthwiseConv2D(Convolution2D):
    """A `conv2d` in which each filter sees one channel."""

    filters: Count | None = None
    """The number of output channels: that of the input, or a multiple of it."""

    def lower(self, scope: Scope, x: Value) -> Value:
        window, channels = self.window(x), x.shape[1]
        filters = self.filters or channels
        if filters % channels:
            raise PropertyError("filters", f"filters must be a multiple of the {channels} channels")
        kernel = self.kernel(scope, x, filters, self.kernel_size, channels)
        return self.add_bias(scope, convolve(x, kernel, window, channels))


@layers.register("conv2dtranspose")
@dataclass(frozen=True, kw_only=True)
class Conv2DTranspose(Convolution2D):
    """The transposed convolution, which is the gradient of `conv2d`. Padding crops its output."""

    filters: Count
    """The number of output channels."""
    groups: Count = 1
    """Each filter sees only the channels of its group."""
    output_padding: tuple[PadWidth, PadWidth] = (0, 0)
    """Adds this many rows at the bottom of the output, and columns on its right."""

    def lower(self, scope: Scope, x: Value) -> Value:
        window, groups = self.window(x), self.groups
        # Output padding first restores what padding crops. Any more of it is filled with zeros.
        extra = list(zip(window.padding, self.output_padding))
        down, across = ((before, max(after - more, 0)) for (before, after), more in extra)
        height, width = (
            (size - 1) * stride + extent - sum(trimmed)
            for size, stride, extent, trimmed in zip(
                x.shape[2:], self.stride, window.extent, (down, across)
            )
        )
        if min(height, width) < 1:
            raise PropertyError("padding", "padding trims the whole output away; use less")
        kernel = self.kernel(scope, x, self.filters, self.kernel_size, groups, transposed=True)
        grouped = kernel.reshape(groups, self.filters // groups, *kernel.shape[1:]).swapaxes(1, 2)
        kernel = grouped.reshape(x.shape[1], *grouped.shape[2:])
        window = replace(window, padding=(down, across))
        y = convolve_transposed(x, kernel, window, (height, width), groups)
        return self.add_bias(
            scope, y.pad([(0, max(more - after, 0)) for (_, after), more in extra])
        )


@layers.register("conv1d")
@dataclass(frozen=True, kw_only=True)
class Conv1D(Convolution):
    """Cross-correlation along the width, with zero padding: C:1:W to filters:1:W'."""

    filters: Count
    """The number of output channels."""
    kernel_size: Count
    """The width of a filter."""
    stride: Count = 1
    """The step between positions."""
    dilation: Count = 1
    """The spacing between a filter's elements."""
    padding: tuple[PadWidth, ...] | Literal["valid", "same", "causal"] = "valid"
    """`causal` is `same`, all on the left. One number pads both sides; two pad left and right."""
    groups: Count = 1
    """Each filter sees only the channels of its group."""

    def lower(self, scope: Scope, x: Value) -> Value:
        if x.ndim < 3 or x.shape[2:-1] not in ((), (1,)):
            raise ShapeError(
                "needs channel:1:width; 'permute' with 'direction = 3,1,2' turns 1:T:F"
            )
        row = x.reshape(BATCH, x.shape[1], 1, x.shape[-1])
        window = Window((1, self.kernel_size), (1, self.stride), (1, self.dilation))
        window = replace(window, padding=((0, 0), self._pads(x.shape[-1], window.extent[1])))
        kernel = self.kernel(scope, row, self.filters, window.size, self.groups)
        y = self.add_bias(scope, convolve(row, kernel, window, self.groups))
        if self.disable_bias:
            # NNTrainer stores a bias regardless, and uses it.
            bias = scope.weight("bias", (self.filters,), Initializer.ZEROS, trained=False)
            y += bias.reshape(self.filters, 1, 1)
        y, mask = y.reshape(BATCH, self.filters, *x.shape[2:-1], y.shape[-1]), scope.mask(x)
        keeps_steps = mask and mask.spec.size == mask.shape[-1] == y.shape[-1]
        return scope.masked(y, mask if keeps_steps else None)

    def _pads(self, width: int, extent: int) -> tuple[int, int]:
        match self.padding:
            case "valid":
                return 0, 0
            case "same":
                return same_padding(width, extent, self.stride)
            case "causal":
                return sum(same_padding(width, extent, self.stride)), 0
            case (both,):
                return both, both
            case (left, right):
                return left, right
        raise PropertyError("padding", "padding must be valid, same, causal, or 1 or 2 numbers")
