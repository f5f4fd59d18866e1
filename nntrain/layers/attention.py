"""Attention layers."""

import functools
import operator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nntrain.config import Count, Fraction, PropertyError
from nntrain.graph import BATCH, ShapeError, Value, constant
from nntrain.graph.spec import broadcast
from nntrain.layers.axes import as_4d, require_sequence
from nntrain.layers.base import Layer, Weighted, layers
from nntrain.layers.limits import check_constant_size
from nntrain.layers.masks import BLOCKED, blocking
from nntrain.layers.scope import Scope
from nntrain.ops.activation import sigmoid, softmax
from nntrain.ops.attention import attend
from nntrain.ops.routing import split


def _with_cached(scope: Scope, name: str, x: Value) -> Value:
    """Keys or values, behind those of the earlier tokens if there is a cache."""
    cache = scope.trace.cache
    return cache.extended(f"{scope.layer}.{name}", x) if cache else x


@dataclass(frozen=True, kw_only=True)
class DotProduct(Layer):
    causal_mask: bool = False
    """Lets a position attend only to itself and to earlier ones."""

    def additive_mask(
        self, scope: Scope, query: Value, key: Value, value: Value, given: Value | None = None
    ) -> Value | None:
        """Sum the causal mask, the padding mask and the given mask, to be added to the scores."""
        queries, keys = query.shape[-2], key.shape[-2]
        if keys != value.shape[-2]:
            raise ShapeError("needs as many keys as values")
        if scope.trace.cache:
            return scope.trace.cache.causal_mask(query.dtype)
        terms = [given] if given else []
        if self.causal_mask:
            if queries != keys:
                raise ShapeError("needs as many queries as keys for causal_mask")
            check_constant_size(keys, keys)
            terms.append(constant(np.triu(np.full((keys, keys), BLOCKED), 1), query.dtype))
        if mask := scope.row_mask(key) or scope.row_mask(value):
            terms.append(blocking(mask).reshape(BATCH, 1, 1, keys))
        return functools.reduce(operator.add, terms) if terms else None


@layers.register("attention")
@dataclass(frozen=True, kw_only=True)
class Attention(DotProduct):
    """softmax(query · keyᵀ) · value. It reads query, value and key; without a key, the value.

    It has no weights. With `num_heads`, the layers around it are the projections.
    """

    scaled_dot_product: bool = False
    """Divides the scores by the square root of the query's width in a head."""
    num_heads: Count = 1
    """Cuts the query's width into this many heads, and joins their results."""
    num_key_value_heads: Count | None = None
    """Fewer heads for key and value, each shared by a group of queries; by default `num_heads`."""
    dropout_rate: Fraction = 0.0
    """The fraction of the attention weights that is dropped in training."""

    def __post_init__(self) -> None:
        if self.num_heads % (self.num_key_value_heads or 1):
            raise PropertyError("num_key_value_heads", "num_key_value_heads must divide num_heads")

    def lower(self, scope: Scope, query: Value, value: Value, key: Value | None = None) -> Value:
        key, shared = key or value, self.num_key_value_heads or self.num_heads
        q, k, v = (
            self._heads(query, self.num_heads),
            self._heads(_with_cached(scope, "key", key), shared),
            self._heads(_with_cached(scope, "value", value), shared),
        )
        if q.shape[-1] != k.shape[-1]:
            raise ShapeError("needs a query and a key of one width in each head")
        y, _, _ = attend(
            q,
            k,
            v,
            q.shape[-1] ** -0.5 if self.scaled_dot_product else 1,
            self.additive_mask(scope, query, key, value),
            lambda weights: scope.dropout(weights, self.dropout_rate),
        )
        if self.num_heads > 1:
            y = y.swapaxes(1, 2).reshape(BATCH, 1, y.shape[2], self.num_heads * y.shape[3])
        y = y.reshape(BATCH, *y.shape[2:]) if query.ndim == key.ndim == value.ndim == 3 else y
        return scope.masked(y, scope.mask(query))

    def _heads(self, x: Value, count: int) -> Value:
        """Cut the width into `count` heads, and repeat each until there are `num_heads`."""
        if self.num_heads == 1:
            return as_4d(x)
        require_sequence(x)
        steps, (width, rest) = x.shape[-2], divmod(x.shape[-1], count)
        if rest:
            raise ShapeError(f"cannot cut a width of {x.shape[-1]} into {count} heads")
        if count < self.num_heads:
            grouped = (BATCH, steps, count, self.num_heads // count, width)
            x = x.reshape(BATCH, steps, count, 1, width).broadcast_to(grouped)
        return x.reshape(BATCH, steps, self.num_heads, width).swapaxes(1, 2)


@layers.register("multi_head_attention")
@dataclass(frozen=True, kw_only=True)
class MultiHeadAttention(Weighted, DotProduct):
    """Projects query, key and value, attends in each head, and projects the joined heads.

    It reads query, key, value and a mask, heads:queries:keys, that is added to the scores. The key
    defaults to the query, and the value to the key. As in NNTrainer, its biases follow the keys for
    weights, not those for biases.
    """

    num_heads: Count = 1
    """The number of heads."""
    projected_key_dim: Count | None = None
    """The width of a head's queries and keys; by default, the query's width / `num_heads`."""
    projected_value_dim: Count | None = None
    """The width of a head's values; by default, that of its keys."""
    output_shape: Count | None = None
    """The width of the output; by default, the query's."""
    dropout_rate: Fraction = 0.0
    """The fraction of the attention weights that is dropped in training."""
    return_attention_weight: Literal["none", "before", "after"] = "none"
    """Gives the attention weights, before or after dropout, as output 1."""
    average_attention_weight: bool = True
    """Averages the returned attention weights over the heads."""

    def lower(
        self,
        scope: Scope,
        query: Value,
        key: Value | None = None,
        value: Value | None = None,
        mask: Value | None = None,
    ) -> list[Value]:
        key = key or query
        value, width = value or key, query.shape[-1]
        if not self.projected_key_dim and width % self.num_heads:
            message = f"num_heads must divide the query's width, {width}; or set projected_key_dim"
            raise PropertyError("num_heads", message)
        key_width = self.projected_key_dim or width // self.num_heads
        joined, before, after = attend(
            self._heads(scope, "query_fc", query, key_width),
            self._heads(scope, "key_fc", key, key_width),
            self._heads(scope, "value_fc", value, self.projected_value_dim or key_width),
            key_width**-0.5,
            self.additive_mask(
                scope, query, key, value, mask and self._mask(scope, mask, query, key)
            ),
            lambda weights: scope.dropout(weights, self.dropout_rate),
        )
        joined = joined.swapaxes(1, 2).reshape(*query.shape[:-1], self.num_heads * joined.shape[3])
        y = self._project(scope, "fc", joined, self.output_shape or width)
        y = scope.masked(y, scope.mask(query))
        if self.return_attention_weight == "none":
            return [y]
        weights = before if self.return_attention_weight == "before" else after
        return [y, weights.mean(1, keepdims=True) if self.average_attention_weight else weights]

    def _project(self, scope: Scope, name: str, x: Value, width: int) -> Value:
        y = x @ self.matrix(scope, f"{name}_weight", (x.shape[-1], width))
        if self.disable_bias:
            return y
        return y + self.matrix(scope, f"{name}_bias", (width,), is_bias=True)

    def _heads(self, scope: Scope, name: str, x: Value, width: int) -> Value:
        require_sequence(x)
        y = self._project(scope, name, x, self.num_heads * width)
        y = y if name == "query_fc" else _with_cached(scope, name, y)
        return y.reshape(BATCH, y.shape[-2], self.num_heads, width).swapaxes(1, 2)

    def _mask(self, scope: Scope, mask: Value, query: Value, key: Value) -> Value:
        scores, mask = (BATCH, self.num_heads, query.shape[-2], key.shape[-2]), as_4d(mask)
        if broadcast(scores, mask.shape) != scores:
            raise ShapeError("needs a mask of heads:queries:keys, or with size 1 on some of those")
        return scope.verbatim(mask)


@layers.register("mol_attention")
@dataclass(frozen=True, kw_only=True)
class MixtureAttention(Weighted):
    """Attention by a mixture of logistic distributions that move along the sequence.

    It reads a query 1:1:D, values 1:T:D, their centres 1:1:mol_k and, optionally, the number of
    real values. Output 1 is the new centres.
    """

    unit: Count
    """The width of the hidden layer."""
    mol_k: Count
    """The number of distributions."""

    def lower(
        self, scope: Scope, query: Value, value: Value, state: Value, length: Value | None = None
    ) -> list[Value]:
        count, steps = self.mol_k, as_4d(value).shape[2]
        shapes = query.shape[1:-1], value.shape[1:-2], state.shape[1:]
        if shapes != ((1, 1), (1,), (1, 1, count)) or (length and length.spec.size != 1):
            raise ShapeError(f"needs 1:1:D, 1:T:D, 1:1:{count} and, optionally, 1:1:1")
        hidden = query @ self.matrix(scope, "fc_w", (query.shape[-1], self.unit))
        hidden += self.matrix(scope, "fc_bias", (self.unit,), self.bias_initializer, is_bias=True)
        mixture = hidden.map(np.tanh) @ self.matrix(scope, "fc_proj_w", (self.unit, 3 * count))
        shifts, scales, logits = split(mixture, [count] * 3, -1)
        centres = state + shifts.map(np.exp)
        check_constant_size(steps)
        edges = np.arange(steps + 1)[:, None] + 0.5
        cdf = sigmoid((edges - centres) / (scales.map(np.exp) + 1e-8))
        scores = softmax(logits) @ (cdf.slice(2, 1) - cdf.slice(2, 0, -1)).swapaxes(2, 3)
        if length:
            limit = scope.verbatim(length).reshape(BATCH, 1, 1, 1)
            scores *= limit.map(np.greater_equal, np.arange(1, steps + 1))
        return [scores @ value, centres]
