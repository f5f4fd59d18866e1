"""Moving the real steps of padded sequences to the front, and back again."""

import numpy as np

from nntrain.graph import BATCH, Op, Spec, Value
from nntrain.ops.indexing import Gather


class Packing(Op):
    """For a mask (batch, step) of 0 and 1: where each step goes, and where each comes from."""

    def results(self, mask: Spec) -> tuple[Spec, Spec]:
        steps = Spec.of(mask.shape, np.intp)
        return steps, steps

    def decompose(self, mask: Value) -> tuple[Value, Value]:
        """Products count the real steps so far, and find the step that goes to each place."""
        length = mask.shape[1]
        mask, steps = mask.astype(np.float32), np.arange(length)
        counts = mask @ np.tri(length).T
        targets = counts - 1 + (1 - mask) * (length - steps)  # Padding fills it from the end.
        lands = targets.reshape(BATCH, 1, length).map(np.equal, steps[:, None]).astype(np.float32)
        sources = (lands @ steps[:, None]).reshape(BATCH, length)
        return targets.astype(np.intp), sources.astype(np.intp)


def reorder(x: Value, order: Value, inverse: Value) -> Value:
    """Each sample's rows (its last axis but one) in an order of its own."""
    return Reorder()(x.contiguous(), order, inverse)


class Reorder(Op):
    def results(self, x: Spec, order: Spec, inverse: Spec) -> Spec:
        return x.like()

    def decompose(self, x: Value, order: Value, inverse: Value) -> Value:
        return Gather()(x.reshape(BATCH, *x.shape[-2:]), order).reshape(*x.shape)

    def grad(
        self, dy: Value, y: Value, x: Value, order: Value, inverse: Value
    ) -> tuple[Value, None, None]:
        return reorder(dy, inverse, order), None, None
