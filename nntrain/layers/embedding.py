"""Tables of trained vectors for tokens, and a layer that is only a weight."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nntrain.config import AtLeast, AtMost, Count, Dimensions, Name, PropertyError
from nntrain.graph import BATCH, Value
from nntrain.layers.axes import Sizes
from nntrain.layers.base import Layer, TensorType, Weighted, layers
from nntrain.layers.scope import Scope
from nntrain.ops.indexing import lookup


@layers.register("embedding")
@dataclass(frozen=True, kw_only=True)
class Embedding(Weighted):
    """A trained vector for each index: 1:1:L to 1:L:out_dim. Other shapes gain a last axis."""

    in_dim: Annotated[Count, AtMost(2**24)]  # Beyond it, float32 skips whole numbers.
    """The number of indices, which count from 0."""
    out_dim: Count
    """The size of a vector."""
    padding_index: Annotated[int, AtLeast(0)] | None = None
    """The index that pads sequences. It gives zeros, and later layers ignore those steps."""

    def __post_init__(self) -> None:
        if (self.padding_index or 0) >= self.in_dim:
            raise PropertyError("padding_index", "padding_index must be less than in_dim")

    def lower(self, scope: Scope, x: Value) -> Value:
        if x.ndim == 4 and x.shape[1:3] == (1, 1):
            x = x.reshape(BATCH, 1, x.shape[3])
        table = self.matrix(scope, "embedding", (self.in_dim, self.out_dim))
        indices = scope.indices(x, self.in_dim, "raise in_dim, or correct the data")
        y = lookup(table, indices)
        if self.padding_index is None:
            return y
        mask = indices.map(np.not_equal, self.padding_index).astype(x.dtype).reshape(*x.shape, 1)
        return scope.masked(y * mask, mask)


@layers.register("tied_embedding")
@dataclass(frozen=True, kw_only=True)
class TiedEmbedding(Layer):
    """Logits over the indices of the embedding that `shared_from` names: x · tableᵀ."""

    def mixes(self, x: Value) -> Collection[int]:
        return [x.ndim - 1]

    def lower(self, scope: Scope, x: Value) -> Value:
        table = scope.trace.weights.get(f"{scope.owner}.embedding")
        if table is None:
            message = "tied_embedding needs 'shared_from = LAYER', for an embedding before it"
            raise PropertyError("shared_from", message)
        shape = (table.value.shape[0], x.shape[-1])
        return x @ scope.weight("embedding", shape).swapaxes(0, 1)


@layers.register("weight")
@dataclass(frozen=True, kw_only=True)
class WeightLayer(Weighted):
    """Outputs its weight for every sample, and reads nothing. Frozen, it is a constant."""

    dim: Dimensions | None = None
    """The weight's channel:height:width."""
    shape: Sizes | None = None
    """Replaces `dim` where the weight has more or fewer than three axes."""
    weight_name: Name | None = None
    """Ignored: the weight is called `weight`."""
    tensor_dtype: TensorType = "FP32"
    """Ignored: weights have the model's type."""

    def __post_init__(self) -> None:
        if (self.dim is None) == (self.shape is None):
            raise PropertyError("shape", "weight needs either dim or shape, such as 'dim = 1:1:8'")

    @property
    def stands_alone(self) -> bool:
        return True

    def lower(self, scope: Scope) -> Value:
        shape = self.shape.sizes if self.shape else tuple(self.dim or ())
        weight = self.matrix(scope, "weight", shape or (1,))
        return weight.reshape(1, *shape).broadcast_to((BATCH, *shape))
