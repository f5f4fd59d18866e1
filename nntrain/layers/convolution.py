"""Convolutions."""

from dataclasses import dataclass, replace
from typing import Literal

from nntrain.config import Count, Pair, PropertyError
from nntrain.graph import BATCH, ShapeError, Value
from nntrain.layers.axes import require_image
from nntrain.layers.base import Weighted, layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.padding import Cells, Padding, same_padding, window_for
from nntrain.layers.scope import Scope
from nntrain.ops.convolution import FILTER_ORDER, convolve, convolve_transposed
from nntrain.ops.window import Window


class Convolution(Weighted):
    def filter_bank(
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
        return self.matrix(scope, "filter", (filters, channels // groups, *size), order=order)

    def biased(self, scope: Scope, y: Value) -> Value:
        filters = y.shape[1]
        if self.disable_bias:
            return y
        return y + self.bias(scope, "bias", filters, fans=(filters, 1)).reshape(filters, 1, 1)


@dataclass(frozen=True, kw_only=True)
class Planar(Convolution):
    kernel_size: Pair
    """The height and width of a filter."""
    stride: Pair = (1, 1)
    """The step between positions."""
    dilation: Pair = (1, 1)
    """The step between a filter's cells."""
    padding: Padding = "valid"
    """Numbers are: all sides; rows, columns; or top, bottom, left, right."""

    def window(self, x: Value) -> Window:
        require_image(x)
        return window_for(x.shape, self.kernel_size, self.stride, self.padding, self.dilation)


@layers.register("conv2d")
@dataclass(frozen=True, kw_only=True)
class Conv2D(Planar):
    """Cross-correlation over height and width, with zero padding: C:H:W to filters:H':W'."""

    filters: Count
    """The number of output channels."""
    groups: Count = 1
    """Each filter sees only the channels of its group."""

    def lower(self, scope: Scope, x: Value) -> Value:
        window = self.window(x)
        bank = self.filter_bank(scope, x, self.filters, self.kernel_size, self.groups)
        return self.biased(scope, convolve(x, bank, window, self.groups))


@layers.register("depthwiseconv2d")
@dataclass(frozen=True, kw_only=True)
class DepthwiseConv2D(Planar):
    """A `conv2d` in which each filter sees one channel."""

    filters: Count | None = None
    """The number of output channels: that of the input, or a multiple of it."""

    def lower(self, scope: Scope, x: Value) -> Value:
        window, channels = self.window(x), x.shape[1]
        filters = self.filters or channels
        if filters % channels:
            raise PropertyError("filters", f"filters must be a multiple of the {channels} channels")
        bank = self.filter_bank(scope, x, filters, self.kernel_size, channels)
        return self.biased(scope, convolve(x, bank, window, channels))


@layers.register("conv2dtranspose")
@dataclass(frozen=True, kw_only=True)
class Conv2DTranspose(Planar):
    """The transpose of `conv2d`: each cell stamps the filter on the output, which padding trims."""

    filters: Count
    """The number of output channels."""
    groups: Count = 1
    """Each filter sees only the channels of its group."""
    output_padding: tuple[Cells, Cells] = (0, 0)
    """More rows at the bottom, and more columns on the right."""

    def lower(self, scope: Scope, x: Value) -> Value:
        window, groups = self.window(x), self.groups
        # Output padding first gives back what padding trims; no stamp reaches the rest of it.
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
        bank = self.filter_bank(scope, x, self.filters, self.kernel_size, groups, transposed=True)
        grouped = bank.reshape(groups, self.filters // groups, *bank.shape[1:]).swapaxes(1, 2)
        bank = grouped.reshape(x.shape[1], *grouped.shape[2:])
        window = replace(window, padding=(down, across))
        y = convolve_transposed(x, bank, window, (height, width), groups)
        return self.biased(scope, y.pad([(0, max(more - after, 0)) for (_, after), more in extra]))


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
    """The step between a filter's cells."""
    padding: tuple[Cells, ...] | Literal["valid", "same", "causal"] = "valid"
    """`causal` is `same` with all cells on the left. Numbers are: both sides; or left, right."""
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
        bank = self.filter_bank(scope, row, self.filters, window.size, self.groups)
        y = self.biased(scope, convolve(row, bank, window, self.groups))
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
