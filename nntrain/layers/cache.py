"""The key-value cache, with which a language model reads only the tokens that are new."""

import numpy as np

from nntrain.graph import BATCH, Array, Input, Spec, State, Value, constant
from nntrain.layers.masks import BLOCKED
from nntrain.ops.indexing import lookup
from nntrain.ops.routing import concat


class KeyValueCache:
    """In a trace that has one, the input is `steps` tokens that follow up to `capacity` others."""

    def __init__(self, steps: int, capacity: int) -> None:
        self.steps, self.capacity = steps, capacity
        self.tokens = Input("tokens", Spec.of((BATCH, steps), np.float32))()
        self.positions = Input("positions", Spec.of((BATCH, steps), np.intp))()
        """Where each of the new tokens stands in the text."""
        self.new: dict[str, Value] = {}
        """By the name of each cached array, the rows that the caller is to write into it."""

    def tokens_like(self, x: Value) -> Value:
        """The new tokens, in place of the model's input."""
        return self.tokens.reshape(*x.shape[:-1], self.steps)

    def extended(self, name: str, x: Value) -> Value:
        """All the cached rows, used or not, and then those of `x`."""
        self.new[name] = x
        cached = State(name, Spec.of((self.capacity, x.shape[-1]), x.dtype))()
        return concat([cached.broadcast_to((*x.shape[:-2], *cached.shape)), x], -2)

    def causal_mask(self, dtype: np.dtype) -> Value:
        """To be added to the scores: it hides the unused rows of the cache, and later tokens."""
        keys = np.arange(self.capacity + self.steps)
        first = self.positions.slice(1, 0, 1).reshape(BATCH, 1, 1, 1)
        unused = first.map(np.less_equal, np.where(keys < self.capacity, keys, -1))
        later = np.triu(np.full((self.steps, len(keys)), BLOCKED), self.capacity + 1)
        return unused.astype(dtype) * BLOCKED + later

    def rows(self, table: Value | Array, like: Value) -> Value:
        """The new tokens' rows of a table of positions, with the first axes of `like`."""
        table = table if isinstance(table, Value) else constant(table, like.dtype)
        return lookup(table, self.positions).reshape(*like.shape[:-1], table.shape[-1])
