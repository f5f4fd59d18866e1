"""Resizing images."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nntrain.config import Pair, PropertyError
from nntrain.graph import BATCH, Array, Value, constant
from nntrain.layers.axes import require_image
from nntrain.layers.base import Layer, layers
from nntrain.layers.limits import check_constant_size
from nntrain.layers.scope import Scope


@layers.register("upsample2d")
@dataclass(frozen=True, kw_only=True)
class Upsample2D(Layer):
    """Resizes height and width, by whole factors or to a given size."""

    upsample: Literal["nearest", "bilinear"]
    """How values between the input's pixels are interpolated."""
    kernel_size: Pair | None = None
    """The factors for height and width."""
    size: Pair | None = None
    """Instead of `kernel_size`: the height and width of the output."""
    coordinates: Literal["half_pixel", "align_corners", "asymmetric"] = "half_pixel"
    """Aligns the two images by their edges, their corner pixels' centres or their first pixels."""

    def __post_init__(self) -> None:
        if (self.kernel_size is None) == (self.size is None):
            message = "upsample2d needs either kernel_size or size, such as 'kernel_size = 2,2'"
            raise PropertyError("size", message)

    def lower(self, scope: Scope, x: Value) -> Value:
        require_image(x)
        _, channels, height, width = x.shape
        down, across = self.kernel_size or (1, 1)
        rows, columns = self.size or (height * down, width * across)
        # With the channels last, both resizing steps work on long contiguous rows.
        y = x.transpose(0, 2, 3, 1).reshape(BATCH, height, width * channels)
        y = self._resized(y, rows).reshape(BATCH, rows, width, channels)
        return self._resized(y, columns).transpose(0, 3, 1, 2)

    def _resized(self, x: Value, new: int) -> Value:
        """Resize the second to last axis of `x`."""
        *outer, old, inner = x.shape
        repeats = self.upsample == "nearest" and self.coordinates != "align_corners"
        if new == old or (repeats and new % old == 0):
            copies = x.reshape(*outer, old, 1, inner).broadcast_to((*outer, old, new // old, inner))
            return copies.reshape(*outer, new, inner)
        return constant(self._interpolation_matrix(old, new), x.dtype) @ x

    def _interpolation_matrix(self, old: int, new: int) -> Array:
        """Return the (new, old) matrix of each old pixel's weight in each new pixel."""
        check_constant_size(new, old)
        pixels = np.arange(new)
        sources = {
            "half_pixel": (pixels + 0.5) * old / new - 0.5,
            "align_corners": pixels * (old - 1) / max(new - 1, 1),
            "asymmetric": pixels * old / new,
        }[self.coordinates]
        if self.upsample == "nearest":
            sources = np.floor(sources + (0 if self.coordinates == "asymmetric" else 0.5))
        distances = np.abs(sources.clip(0, old - 1)[:, None] - np.arange(old))
        return np.maximum(1 - distances, 0)
