"""One step of each usual recurrent cell, forward and back, on planes of (unit, sample)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from nntrain.graph import Array, Call
from nntrain.graph.kernels import scalar


class Step(NamedTuple):
    gates: Array
    """A plane for each gate: first the product with the weights, then its activation."""
    h_before: Array
    h: Array
    c_before: Array
    c: Array
    work: Array
    """Scratch, as large as the gates."""


@dataclass(frozen=True)
class Cell:
    gates: ClassVar[int]
    has_memory: ClassVar[bool] = False

    def forward(self, step: Step) -> Iterator[Call]:
        raise NotImplementedError

    def backward(self, step: Step, dh: Array, carry: Array, dz: Array) -> Iterator[Call]:
        """Fill `dz`, the products' gradient. `carry` is what goes back a step past the weights."""
        raise NotImplementedError


def _activate(sigmoids: Array, planes: Array) -> Iterator[Call]:
    """One tanh over `planes`, which leaves the part `sigmoids` with σ(z) = (tanh(z/2) + 1)/2."""
    half = scalar(0.5, planes)
    yield partial(np.multiply, sigmoids, half, sigmoids)
    yield partial(np.tanh, planes, planes)
    yield partial(np.multiply, sigmoids, half, sigmoids)
    yield partial(np.add, sigmoids, half, sigmoids)


class TanhCell(Cell):
    """h = tanh z."""

    gates = 1

    def forward(self, step: Step) -> Iterator[Call]:
        yield partial(np.tanh, step.gates[0], step.h)

    def backward(self, step: Step, dh: Array, carry: Array, dz: Array) -> Iterator[Call]:
        yield partial(np.square, step.h, dz[0])
        yield partial(np.subtract, scalar(1, dz), dz, dz)
        yield partial(np.multiply, dz[0], dh, dz[0])


class LstmCell(Cell):
    """Gates i, f, o, g: c = σ(f)·c + σ(i)·tanh g, and h = σ(o)·tanh c."""

    gates = 4
    has_memory = True

    def forward(self, step: Step) -> Iterator[Call]:
        (i, f, o, g), t = step.gates, step.work[0]
        yield from _activate(step.gates[:3], step.gates)
        yield partial(np.multiply, f, step.c_before, step.c)
        yield partial(np.multiply, i, g, t)
        yield partial(np.add, step.c, t, step.c)
        yield partial(np.tanh, step.c, t)
        yield partial(np.multiply, o, t, step.h)

    def backward(self, step: Step, dh: Array, carry: Array, dz: Array) -> Iterator[Call]:
        (i, f, o, g), slopes, t, dc = step.gates, step.work, step.work[0], carry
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
        yield partial(np.square, step.gates, slopes)
        yield partial(np.subtract, step.gates[:3], slopes[:3], slopes[:3])
        yield partial(np.subtract, scalar(1, dz), slopes[3], slopes[3])
        yield partial(np.multiply, dz, slopes, dz)


class GruCell(Cell):
    """Gates z, r, a, b: g = tanh(a + σ(r)·b), and h = g + σ(z)·(h - g)."""

    gates = 4

    def forward(self, step: Step) -> Iterator[Call]:
        (z, r, g, b), t = step.gates, step.work[0]
        yield from _activate(step.gates[:2], step.gates[:2])
        yield partial(np.multiply, r, b, t)
        yield partial(np.add, g, t, g)
        yield partial(np.tanh, g, g)
        yield partial(np.subtract, step.h_before, g, t)
        yield partial(np.multiply, t, z, t)
        yield partial(np.add, g, t, step.h)

    def backward(self, step: Step, dh: Array, carry: Array, dz: Array) -> Iterator[Call]:
        (z, r, g, b), slopes = step.gates, step.work[:3]
        yield partial(np.add, dh, carry, dh)
        yield partial(np.multiply, dh, z, carry)
        yield partial(np.square, step.gates[:3], slopes)
        yield partial(np.subtract, step.gates[:2], slopes[:2], slopes[:2])
        yield partial(np.subtract, scalar(1, dz), slopes[2], slopes[2])
        yield partial(np.subtract, dh, carry, dz[2])
        yield partial(np.multiply, dz[2], slopes[2], dz[2])
        yield partial(np.multiply, dz[2], r, dz[3])
        yield partial(np.multiply, dz[2], b, dz[1])
        yield partial(np.subtract, step.h_before, g, dz[0])
        yield partial(np.multiply, dz[0], dh, dz[0])
        yield partial(np.multiply, dz[:2], slopes[:2], dz[:2])
