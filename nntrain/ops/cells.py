"""One step of each usual recurrent cell, and its gradient.

A step starts from `z`, each gate's product with the weights. The state is `(h,)` or `(h, c)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nntrain.graph import Value
from nntrain.ops.activation import sigmoid
from nntrain.ops.routing import split

Values = Sequence[Value]


@dataclass(frozen=True)
class Cell:
    gates: ClassVar[int]
    states: ClassVar[int] = 1

    def by_gate(self, x: Value) -> Values:
        return split(x, [x.shape[-1] // self.gates] * self.gates, -1)

    def forward(self, z: Values, state: Values) -> tuple[Values, Values]:
        """The gates after their activations, and the new state."""
        raise NotImplementedError

    def backward(self, gates: Values, state: Values, dnew: Values) -> tuple[Values, Values]:
        """The gradient of `z`, and that of the old state but for its way through the weights."""
        raise NotImplementedError


class TanhCell(Cell):
    gates = 1

    def forward(self, z: Values, state: Values) -> tuple[Values, Values]:
        h = z[0].map(np.tanh)
        return [h], [h]

    def backward(self, gates: Values, state: Values, dnew: Values) -> tuple[Values, Values]:
        return [dnew[0] * (1 - gates[0] ** 2)], [state[0].full(0)]


class LstmCell(Cell):
    """The gates are input, forget, candidate and output."""

    gates, states = 4, 2

    def forward(self, z: Values, state: Values) -> tuple[Values, Values]:
        i, f, g, o = sigmoid(z[0]), sigmoid(z[1]), z[2].map(np.tanh), sigmoid(z[3])
        c = f * state[1] + i * g
        return (i, f, g, o), (o * c.map(np.tanh), c)

    def backward(self, gates: Values, state: Values, dnew: Values) -> tuple[Values, Values]:
        (i, f, g, o), (h, c), (dh, dc) = gates, state, dnew
        squashed = (f * c + i * g).map(np.tanh)
        dc += dh * o * (1 - squashed**2)
        di, df, do = (d * (y - y**2) for d, y in ((dc * g, i), (dc * c, f), (dh * squashed, o)))
        return (di, df, dc * i * (1 - g**2), do), (h.full(0), dc * f)


class GruCell(Cell):
    """The gates are update, reset, and the candidate's two parts: from the input and from h."""

    gates = 4

    def forward(self, z: Values, state: Values) -> tuple[Values, Values]:
        update, reset = map(sigmoid, z[:2])
        candidate = (z[2] + reset * z[3]).map(np.tanh)
        return (update, reset, candidate, z[3]), [candidate + update * (state[0] - candidate)]

    def backward(self, gates: Values, state: Values, dnew: Values) -> tuple[Values, Values]:
        (update, reset, candidate, from_h), (h,), (dh,) = gates, state, dnew
        dcandidate = dh * (1 - update) * (1 - candidate**2)
        dupdate = dh * (h - candidate) * (update - update**2)
        dreset = dcandidate * from_h * (reset - reset**2)
        return (dupdate, dreset, dcandidate, dcandidate * reset), [dh * update]
