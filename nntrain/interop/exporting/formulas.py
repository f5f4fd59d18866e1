"""Finding activations in their arithmetic, and spelling out what a format lacks."""

import functools
from collections.abc import Callable, Collection

import numpy as np

from nntrain.graph import BATCH, Copy, Input, Spec, Value
from nntrain.layers import Activation
from nntrain.ops.activation import relu, sigmoid
from nntrain.ops.cells import GruCell, LstmCell
from nntrain.ops.recurrent import Recur
from nntrain.ops.routing import concat, split
from nntrain.ops.standardization import Standardize

SPELLINGS: dict[str, Callable[..., Value]] = {
    "negative": lambda x: x * -1,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "expm1": lambda x: x.map(np.exp) - 1,
    "log1p": lambda x: (x + 1).map(np.log),
    "tan": lambda x: x.map(np.sin) / x.map(np.cos),
    "trunc": lambda x: x.map(np.sign) * abs(x).map(np.floor),
    "not_equal": lambda a, b: a.map(np.equal, b).map(np.logical_not),
    "softplus": lambda x: relu(x) + (-abs(x)).map(np.exp).map(np.log1p),
}
"""Functions in terms of commoner ones."""


def spelled_clip(x: Value, low: float, high: float) -> Value:
    x = x if low == -np.inf else x.map(np.maximum, low)
    return x if high == np.inf else x.map(np.minimum, high)


def spelled_standardize(op: Standardize, x: Value) -> Value:
    x = x - x.mean(-1, keepdims=True) if op.centred else x
    return x / ((x**2).mean(-1, keepdims=True) + op.epsilon) ** 0.5


def unrolled(op: Recur, x: Value, matrix: Value) -> Value:
    """One step after another. The inputs' products need no state, so they are done at once."""
    unit = matrix.shape[1] // op.cell.gates
    of_state, of_input, bias = split(matrix, [unit, x.shape[3], 1], 0)
    states: list[Value] = []
    memory = None
    for z in split(x @ of_input + bias, [1] * x.shape[2], 2):
        gates = split(z + states[-1] @ of_state if states else z, [unit] * op.cell.gates, 3)
        if isinstance(op.cell, LstmCell):
            i, f, o, g = gates
            new = sigmoid(i) * g.map(np.tanh)
            memory = sigmoid(f) * memory + new if memory else new
            states.append(sigmoid(o) * memory.map(np.tanh))
        elif isinstance(op.cell, GruCell):
            keep, reset, from_x, from_h = gates
            g = (from_x + sigmoid(reset) * from_h).map(np.tanh)
            states.append(g + sigmoid(keep) * (states[-1] - g if states else -g))
        else:
            states.append(gates[0].map(np.tanh))
    return concat(states, 2) if op.sequences else states[-1]


def spelled_packing(mask: Value) -> tuple[Value, Value]:
    """Products count the real steps so far, and find the step that goes to each place."""
    length = mask.shape[1]
    mask, steps = mask.astype(np.float32), np.arange(length)
    counts = mask @ np.tri(length).T
    targets = counts - 1 + (1 - mask) * (length - steps)
    hits = targets.reshape(BATCH, 1, length).map(np.equal, steps[:, None]).astype(np.float32)
    sources = (hits @ steps[:, None]).reshape(BATCH, length)
    return targets.astype(np.intp), sources.astype(np.intp)


def find_activation(y: Value, kinds: Collection[str]) -> tuple[str, Value] | None:
    """If `y` is one of these activations of a value: its name, and that value."""
    for name, pattern in _patterns().items():
        found: list[Value] = []
        if name in kinds and _matches(pattern, y, found):
            return name, found[0]
    return None


@functools.cache
def _patterns() -> dict[str, Value]:
    x = Input("x", Spec.of((BATCH, 2), np.float32))()
    skipped = (Activation.NONE, Activation.SOFTMAX, Activation.LOG_SOFTMAX)
    return {str(each): each(x) for each in Activation if each not in skipped}


def _matches(pattern: Value, y: Value, found: list[Value]) -> bool:
    while isinstance(y.node.op, Copy) and y.dtype == y.node.inputs[0].dtype:
        y = y.node.inputs[0]
    if isinstance(pattern.node.op, Input):
        found.append(y)
        return y is found[0]
    pairs = zip(pattern.node.inputs, y.node.inputs)
    return pattern.node.op == y.node.op and all(_matches(*pair, found) for pair in pairs)
