"""One step of each cell of `ops/cells.py`, forward and back, on arrays of (unit, sample)."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import scalar
from nntrain.graph import Array
from nntrain.ops.cells import GruCell, LstmCell, TanhCell


class StepArrays(NamedTuple):
    gates: Array
    """A plane for each gate: first the product with the weights, then its activation."""
    h_before: Array
    h: Array
    c_before: Array
    c: Array
    work: Array
    """Scratch, as large as the gates."""


class CellKernel:
    order: Sequence[int] | None = None
    """The cell's gates as this kernel takes them, if it swaps any."""

    def forward(self, step: StepArrays) -> Iterator[Call]:
        raise NotImplementedError

    def backward(self, step: StepArrays, dh: Array, carry: Array, dz: Array) -> Iterator[Call]:
        """Fill `dz`, the products' gradient. `carry` is what goes back a step past the weights."""
        raise NotImplementedError


def _activate(sigmoids: Array, planes: Array) -> Iterator[Call]:
    """One tanh over `planes`, which leaves the part `sigmoids` with σ(z) = (tanh(z/2) + 1)/2."""
    half = scalar(0.5, planes)
    yield partial(np.multiply, sigmoids, half, sigmoids)
    yield partial(np.tanh, planes, planes)
    yield partial(np.multiply, sigmoids, half, sigmoids)
    yield partial(np.add, sigmoids, half, sigmoids)


class TanhKernel(CellKernel):
    """h = tanh z."""

    def forward(self, step: StepArrays) -> Iterator[Call]:
        yield partial(np.tanh, step.gates[0], step.h)

    def backward(self, step: StepArrays, dh: Array, carry: Array, dz: Array) -> Iterator[Call]:
        yield partial(np.square, step.h, dz[0])
        yield partial(np.subtract, scalar(1, dz), dz, dz)
        yield partial(np.multiply, dz[0], dh, dz[0])


class LstmKernel(CellKernel):
    """Gates i, f, o, g: c = σ(f)·c + σ(i)·tanh g, and h = σ(o)·tanh c."""

    order = 0, 1, 3, 2  # One call serves the three sigmoids.

    def forward(self, step: StepArrays) -> Iterator[Call]:
        (i, f, o, g), t = step.gates, step.work[0]
        yield from _activate(step.gates[:3], step.gates)
        yield partial(np.multiply, f, step.c_before, step.c)
        yield partial(np.multiply, i, g, t)
        yield partial(np.add, step.c, t, step.c)
        yield partial(np.tanh, step.c, t)
        yield partial(np.multiply, o, t, step.h)

    def backward(self, step: StepArrays, dh: Array, carry: Array, dz: Array) -> Iterator[Call]:
        (i, f, o, g), derivatives, t, dc = step.gates, step.work, step.work[0], carry
        yield partial(np.tanh, step.c, t)
        yield partial(np.multiply, dh, t, dz[2])
        yield partial(np.multiply, dz[2], t, t)
        yield partial(np.subtract, dh, t, t)
        yield partial(np.multiply, t, o, t)
        yield partial(np.add, dc, t, dc)
        yield partial(np.multiply, dc, g, dz[0])
        yield partial(np.multiply, dc, step.c_before, dz[1])
        yield partial(np.multiply, dc, i, dz[3])
        yield partial(np.multiply, dc, f, dc)
        yield partial(np.square, step.gates, derivatives)
        yield partial(np.subtract, step.gates[:3], derivatives[:3], derivatives[:3])
        yield partial(np.subtract, scalar(1, dz), derivatives[3], derivatives[3])
        yield partial(np.multiply, dz, derivatives, dz)


class GruKernel(CellKernel):
    """Gates z, r, a, b: g = tanh(a + σ(r)·b), and h = g + σ(z)·(h - g)."""

    def forward(self, step: StepArrays) -> Iterator[Call]:
        (z, r, g, b), t = step.gates, step.work[0]
        yield from _activate(step.gates[:2], step.gates[:2])
        yield partial(np.multiply, r, b, t)
        yield partial(np.add, g, t, g)
        yield partial(np.tanh, g, g)
        yield partial(np.subtract, step.h_before, g, t)
        yield partial(np.multiply, t, z, t)
        yield partial(np.add, g, t, step.h)

    def backward(self, step: StepArrays, dh: Array, carry: Array, dz: Array) -> Iterator[Call]:
        (z, r, g, b), derivatives = step.gates, step.work[:3]
        yield partial(np.add, dh, carry, dh)
        yield partial(np.multiply, dh, z, carry)
        yield partial(np.square, step.gates[:3], derivatives)
        yield partial(np.subtract, step.gates[:2], derivatives[:2], derivatives[:2])
        yield partial(np.subtract, scalar(1, dz), derivatives[2], derivatives[2])
        yield partial(np.subtract, dh, carry, dz[2])
        yield partial(np.multiply, dz[2], derivatives[2], dz[2])
        yield partial(np.multiply, dz[2], r, dz[3])
        yield partial(np.multiply, dz[2], b, dz[1])
        yield partial(np.subtract, step.h_before, g, dz[0])
        yield partial(np.multiply, dz[0], dh, dz[0])
        yield partial(np.multiply, dz[:2], derivatives[:2], dz[:2])


CELL_KERNELS = {TanhCell(): TanhKernel(), LstmCell(): LstmKernel(), GruCell(): GruKernel()}
