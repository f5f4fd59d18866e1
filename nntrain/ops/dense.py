"""Products with a matrix of weights, arranged so that BLAS need not pack it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.graph import Array, Call, Op, Shape, Spec
from nntrain.graph.kernels import product, reshaped, rows_at_once

_LARGE = 1 << 17


def matrix_order(shape: Shape) -> tuple[int, int]:
    """How (inputs, units) is best stored: a large one unit by unit, for TurnedProduct."""
    return (1, 0) if shape[0] * shape[1] >= _LARGE else (0, 1)


def copying_pays(rows: int, weights: Shape) -> bool:
    """Whether to copy a matrix by rows first, so that BLAS can use it without packing it."""
    return rows >= 256 and rows_at_once(weights[0], weights[1]) > 0


def turning_pays(rows: int, weights: Spec) -> bool:
    by_unit = weights.strides[0] == 1 and weights.size >= _LARGE
    return by_unit and 16 <= rows <= 128 and rows_at_once(weights.shape[0], rows) > 0


class TurnedProduct(Op):
    """`x @ w` as `(w.T @ x.T).T`: the samples stay in the cache while the weights stream by."""

    def buffers(self, x: Spec, weights: Spec) -> dict[str, Spec]:
        out = Spec.of((*x.shape[:-1], weights.shape[1]), x.dtype)
        return {"out": out, "turned_x": Spec.of(x.shape, x.dtype), "turned_out": out}

    def calls(
        self, x: Array, weights: Array, *, out: Array, turned_x: Array, turned_out: Array
    ) -> Iterator[Call]:
        x, out = reshaped(x, -1, len(weights)), reshaped(out, -1, out.shape[-1])
        if not rows_at_once(len(weights), len(x)):
            yield from product(x, weights, out)
            return
        turned_x, turned_out = (reshaped(each, -1, len(x)) for each in (turned_x, turned_out))
        yield partial(np.copyto, turned_x, x.T)
        yield from product(weights.T, turned_x, turned_out)
        yield partial(np.copyto, out, turned_out.T)

    def flops(self, x: Spec, weights: Spec) -> int:
        return 2 * x.size * weights.shape[1]
