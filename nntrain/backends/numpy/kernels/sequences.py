"""Packing padded sequences by a running sum, in linear time."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array, Spec
from nntrain.ops.sequences import Packing


def _scratch(op: Packing, mask: Spec) -> dict[str, Spec]:
    return {"counts": Spec.of(mask.shape, np.intp), "real": Spec.of(mask.shape, bool)}


@kernel(Packing, scratch=_scratch)
def _packing(
    op: Packing, mask: Array, targets: Array, sources: Array, *, counts: Array, real: Array
) -> Iterator[Call]:
    samples, length = mask.shape
    steps = np.arange(length)
    yield partial(np.copyto, real, mask, "unsafe")
    yield partial(np.copyto, sources, real)
    yield partial(np.add.accumulate, sources, 1, None, counts)
    yield partial(np.add, counts, length - 1 - steps, targets)
    yield partial(np.subtract, counts, 1, targets, where=real)
    yield partial(np.add, targets, np.arange(samples)[:, None] * length, counts)
    yield partial(sources.put, counts, steps, "clip")
