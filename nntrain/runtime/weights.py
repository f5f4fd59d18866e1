"""The memory of a model's weights."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from nntrain.backends import allocate, view
from nntrain.compiler.packing import ALIGNMENT
from nntrain.graph import Array, Spec
from nntrain.ops.precision import narrow_array, widen_array

_ROWS = 1024
"""So many rows are rounded at a time, as rounding needs arrays of its own."""


class WeightStore(Mapping[str, Array]):
    """Weights by name, in their logical shapes, as views of two flat arrays: trained and fixed.

    The gradient and each part of an optimizer's state are laid out like the trained array, so that
    a step over all of them is a few calls. A fixed weight may be stored in 16 bits. Reading it
    then gives a widened copy, and only `put` changes it.
    """

    def __init__(
        self,
        specs: Mapping[str, Spec],
        trained: Sequence[str],
        dtype: DTypeLike,
        halves: Mapping[str, Spec] | None = None,
    ) -> None:
        """The `trained` weights lie in the order in which they are given."""
        self.specs, self.dtype = specs, np.dtype(dtype)
        self.halves = halves or {}
        """For each weight in 16 bits, how it is stored."""
        self.spans = self._spans(trained)
        """Where each trained weight lies."""
        self._pending: dict[str, Array] = {}
        self._fixed_spans = self._spans([name for name in specs if name not in self.spans])
        self.trained_size, self.fixed_size = (
            max((self._aligned(span.stop) for span in spans.values()), default=0)
            for spans in (self.spans, self._fixed_spans)
        )

    def _stored(self, name: str) -> Spec:
        return self.halves.get(name) or self.specs[name]

    def _aligned(self, count: int) -> int:
        return count + -count % (ALIGNMENT // self.dtype.itemsize)

    def _spans(self, names: Sequence[str]) -> dict[str, slice]:
        spans, start = {}, 0
        for name in names:
            size = -(-self._stored(name).nbytes // self.dtype.itemsize)
            spans[name] = slice(start, start + size)
            start = self._aligned(spans[name].stop)
        return spans

    def like_trained(self) -> Array:
        return allocate(self.trained_size, self.dtype)

    @cached_property
    def trained(self) -> Array:
        return self.like_trained()

    @cached_property
    def gradient(self) -> Array:
        return self.like_trained()

    @cached_property
    def fixed(self) -> Array:
        return allocate(self.fixed_size, self.dtype)

    def memory(self, name: str) -> Array:
        """A weight's slice of its flat array."""
        if name in self.spans:
            return self.trained[self.spans[name]]
        spec = self._stored(name)
        return self.fixed[self._fixed_spans[name]].view(spec.dtype)[: spec.size]

    def put(self, name: str, array: Array) -> None:
        target = view(self.memory(name), self._stored(name))
        if name not in self.halves:
            target[...] = array
            return
        array = np.asarray(array)
        for start in range(0, len(target), _ROWS):
            target[start : start + _ROWS] = narrow_array(array[start : start + _ROWS], target.dtype)

    def pending(self, name: str) -> Array:
        """Where a step leaves the new value of a fixed weight, until the step is accepted."""
        if name not in self._pending:
            self._pending[name] = allocate(self.specs[name].size, self.dtype)
        return self._pending[name]

    def views(self, flat: Array) -> dict[str, Array]:
        """By trained weight, its part of an array that is laid out like `trained`."""
        return {
            n: view(flat[self.spans[n]], spec) for n, spec in self.specs.items() if n in self.spans
        }

    def __getitem__(self, name: str) -> Array:
        stored = view(self.memory(name), self._stored(name))
        return widen_array(stored) if name in self.halves else stored

    def __contains__(self, name: object) -> bool:
        return name in self.specs

    def __iter__(self) -> Iterator[str]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)
