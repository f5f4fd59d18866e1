"""The memory that a model owns: arenas, and its weights."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from nntrain.compiler.packing import ALIGNMENT
from nntrain.graph import Array, Spec


def allocate(count: int, dtype: DTypeLike = np.uint8) -> Array:
    """Zeros that start on a cache line. The system gives them pages only as they are touched."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype)


def view(memory: Array, spec: Spec, offset: int = 0) -> Array:
    """The array that a spec without BATCH describes, `offset` bytes into flat memory."""
    item, strides = spec.dtype.itemsize, list(spec.strides)
    # BLAS wants a sound stride even on an axis of size 1.
    reach = 1
    for axis in reversed(spec.order):
        if spec.shape[axis] == 1:
            strides[axis] = reach
        reach = max(reach, abs(strides[axis]) * spec.shape[axis])
    return np.ndarray(
        spec.shape, spec.dtype, memory, offset + spec.offset * item, [n * item for n in strides]
    )


class WeightStore(Mapping[str, Array]):
    """Weights by name, in their logical shapes, as views of two flat arrays: trained and fixed.

    The gradient and each part of an optimizer's state are laid out like the trained array, so that
    a step over all of them is a few calls.
    """

    def __init__(
        self, specs: Mapping[str, Spec], trained: Collection[str], dtype: DTypeLike
    ) -> None:
        self.specs, self.dtype = specs, np.dtype(dtype)
        self.spans = self._spans([name for name in reversed(list(specs)) if name in trained])
        """Where each trained weight lies: last layer first, the order in which gradients finish."""
        self._fixed_spans = self._spans([name for name in specs if name not in trained])
        self.trained_size, self.fixed_size = (
            max((self._aligned(span.stop) for span in spans.values()), default=0)
            for spans in (self.spans, self._fixed_spans)
        )

    def _aligned(self, count: int) -> int:
        return count + -count % (ALIGNMENT // self.dtype.itemsize)

    def _spans(self, names: list[str]) -> dict[str, slice]:
        spans, start = {}, 0
        for name in names:
            spans[name] = slice(start, start + self.specs[name].size)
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
        """A weight's stretch of its flat array."""
        if name in self.spans:
            return self.trained[self.spans[name]]
        return self.fixed[self._fixed_spans[name]]

    def views(self, flat: Array) -> dict[str, Array]:
        """By trained weight, its part of an array that is laid out like `trained`."""
        return {
            n: view(flat[self.spans[n]], spec) for n, spec in self.specs.items() if n in self.spans
        }

    def __getitem__(self, name: str) -> Array:
        return view(self.memory(name), self.specs[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)
