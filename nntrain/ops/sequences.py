"""Moving the real steps of padded sequences to the front, and back again."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.graph import Array, Call, Op, Spec, Value
from nntrain.graph.kernels import reshaped


class Packing(Op):
    """For a mask (batch, step) of 0 and 1: where each step goes, and where each comes from."""

    results = ("targets", "sources")

    def buffers(self, mask: Spec) -> dict[str, Spec]:
        steps = Spec.of(mask.shape, np.intp)
        return {"targets": steps, "sources": steps, "far": steps, "real": steps.like(dtype=bool)}

    def calls(
        self, mask: Array, *, targets: Array, sources: Array, far: Array, real: Array
    ) -> Iterator[Call]:
        count, length = mask.shape
        steps = np.arange(length)
        yield partial(np.copyto, real, mask, "unsafe")
        yield partial(np.copyto, sources, real)
        yield partial(np.add.accumulate, sources, 1, None, far)
        # Padding fills the sequence from its end.
        yield partial(np.add, far, length - 1 - steps, targets)
        yield partial(np.subtract, far, 1, targets, where=real)
        yield partial(np.add, targets, np.arange(count)[:, None] * length, far)
        yield partial(sources.put, far, steps, "clip")


def reorder(x: Value, order: Value, inverse: Value) -> Value:
    """Each sample's rows (its last axis but one) in an order of its own."""
    return Reorder()(x.contiguous(), order, inverse)


class Reorder(Op):
    def buffers(self, x: Spec, order: Spec, inverse: Spec) -> dict[str, Spec]:
        return {"out": x.like(), "far": order.like()}

    def calls(
        self, x: Array, order: Array, inverse: Array, *, out: Array, far: Array
    ) -> Iterator[Call]:
        rows, target = (reshaped(each, -1, x.shape[-1]) for each in (x, out))
        yield partial(np.add, order, np.arange(len(order))[:, None] * order.shape[1], far)
        yield partial(rows.take, reshaped(far, -1), 0, target, "clip")

    def grad(
        self, dy: Value, y: Value, x: Value, order: Value, inverse: Value
    ) -> tuple[Value, None, None]:
        return reorder(dy, inverse, order), None, None
