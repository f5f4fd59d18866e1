"""The fully connected layer."""

from collections.abc import Collection
from dataclasses import dataclass

from nntrain.config import Count, Positive
from nntrain.graph import Value
from nntrain.layers.axes import axis_of
from nntrain.layers.base import layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.rounding import Quantizable
from nntrain.layers.scope import Scope
from nntrain.ops.dense import matrix_order


@layers.register("fully_connected")
@dataclass(frozen=True, kw_only=True)
class FullyConnected(Quantizable):
    """Affine map of the last axis: (..., n) to (..., unit). It does not flatten."""

    unit: Count
    """The number of outputs."""
    lora_rank: Count | None = None
    """Freezes the weight and the bias, and trains a LoRA adapter of this rank."""
    lora_alpha: Positive | None = None
    """Scales the adapter's output by `lora_alpha / lora_rank`; without it, by 1."""

    @property
    def lora_scale(self) -> float:
        """The factor on the adapter's output, which is 0 without an adapter."""
        return (self.lora_alpha or self.lora_rank) / self.lora_rank if self.lora_rank else 0

    def mixes(self, x: Value) -> Collection[int]:
        return [x.ndim - 1]

    def lower(self, scope: Scope, x: Value) -> Value:
        width, rank = x.shape[axis_of(x, -1)], self.lora_rank
        shape = (width, self.unit)
        matrix = self.matrix(scope, "weight", shape, trained=not rank, order=matrix_order(shape))
        y = x @ self.rounded(scope, matrix, 1)
        if not self.disable_bias:
            y += self.bias(scope, "bias", self.unit, trained=not rank)
        if not rank:
            return y
        down = self.matrix(scope, "lora_a", (width, rank), Initializer.ZEROS, optional=True)
        up = self.matrix(
            scope, "lora_b", (rank, self.unit), Initializer.LECUN_NORMAL, optional=True
        )
        narrow = x @ down
        return y + (narrow * self.lora_scale if self.lora_alpha else narrow) @ up
