"""Where the values of a planned program are."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nntrain.compiler import Buffer, Plan
from nntrain.compiler.packing import ALIGNMENT
from nntrain.graph import Array, Spec, Value


def allocate(count: int, dtype: DTypeLike = np.uint8) -> Array:
    """Zeros that start on a cache line. The system gives them pages only as they are touched."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype)


def view(memory: Array, spec: Spec, offset: int = 0, samples: range = range(0)) -> Array:
    """The array that a spec describes, `offset` bytes into flat memory, for these samples."""
    item, shape, strides = spec.dtype.itemsize, list(spec.shape), list(spec.strides)
    if spec.per_sample:
        shape[0], offset = len(samples), offset + samples.start * strides[0] * item
    # BLAS wants a valid stride even on an axis of size 1.
    reach = 1
    for axis in reversed(spec.order):
        if shape[axis] == 1:
            strides[axis] = reach
        reach = max(reach, abs(strides[axis]) * shape[axis])
    return np.ndarray(
        shape, spec.dtype, memory, offset + spec.offset * item, [n * item for n in strides]
    )


class Tile(NamedTuple):
    """The samples that a worker is busy with."""

    samples: range = range(0)
    block: int = 0
    """The offset of the worker's block in the arena."""


class Memory(NamedTuple):
    plan: Plan
    arena: Array
    external: Mapping[Value, Array]
    """By base, the flat arrays of what is not in the arena: weights, constants, gradients."""

    def array(self, value: Value, tile: Tile = Tile(), spec: Spec | None = None) -> Array:  # noqa: B008
        """A value's samples in a tile; `spec` may pick a part of them."""
        spec = spec or value.spec
        if value.base in self.external:
            return view(self.external[value.base], spec, 0, tile.samples)
        return self.in_buffer(self.plan.values[value.base], spec, tile)

    def in_buffer(self, buffer: Buffer, spec: Spec, tile: Tile) -> Array:
        if buffer.local:
            return view(self.arena, spec, tile.block + buffer.offset, range(len(tile.samples)))
        return view(self.arena, spec, buffer.offset, tile.samples)
